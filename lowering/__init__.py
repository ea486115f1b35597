"""A typed onnx_ir graph in, MLIR out. Types were settled before: nothing here promotes."""
