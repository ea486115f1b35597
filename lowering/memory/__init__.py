"""Static placement: a linalg module on buffers, each at an offset in the arena of its space."""
