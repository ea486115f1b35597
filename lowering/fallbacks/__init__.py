"""Primitives written in other primitives, for any dialect that lacks them."""
