"""Measures what a consumer runs, and writes its target file: `python -m onnx_norm.probe`."""
