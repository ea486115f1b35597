"""A typed onnx_ir graph in, MLIR out. Types were resolved before: nothing here promotes."""
