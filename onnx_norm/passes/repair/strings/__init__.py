"""Strings that are only moved, compared and looked up become indices into a list of names."""
