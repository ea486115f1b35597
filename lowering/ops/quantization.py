"""Quantization, and arithmetic on quantized integers."""
