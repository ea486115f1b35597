"""The steps that change a graph. `onnx_norm.pipeline` puts them in order."""
