from onnx_norm.cli import entry_point

entry_point()
