"""What rules are written with: tensors, sizes, primitives and the registry. It loads no MLIR."""
