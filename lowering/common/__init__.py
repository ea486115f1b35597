"""What the normalizer and the lowering both need. Nothing here imports MLIR."""
