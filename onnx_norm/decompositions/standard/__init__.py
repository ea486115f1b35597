"""Operators of the default domain. A file whose name starts with _ declares no decomposition."""
