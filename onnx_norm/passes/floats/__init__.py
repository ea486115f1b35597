"""Computing and storing a whole model in one float type."""
