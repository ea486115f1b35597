"""Loading and calling a model: in ONNX Runtime, a consumer or an engine, and under supervision."""
