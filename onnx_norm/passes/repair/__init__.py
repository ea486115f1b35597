"""Making a graph valid, in one walk that also infers types and converts the opset."""
