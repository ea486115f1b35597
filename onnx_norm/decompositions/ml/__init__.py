"""Operators of the domain ai.onnx.ml on numbers. Where its text is vague, ONNX Runtime decides."""
