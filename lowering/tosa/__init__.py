"""The primitives in TOSA 1.0, and the few rules that differ."""
