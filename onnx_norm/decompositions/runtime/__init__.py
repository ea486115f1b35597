"""What ONNX Runtime runs in the default domain, at opsets where ONNX does not define it."""
