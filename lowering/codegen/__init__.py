"""A placed module as an object file and a C header."""
