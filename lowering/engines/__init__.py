"""Ways to run an emitted module."""
