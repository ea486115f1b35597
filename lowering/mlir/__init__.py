"""MLIR itself: the bindings, a module under construction, its signature and its text."""
