"""The old names, until their user has switched."""

from lowering.tosa.agreement import Agreement, Note

__all__ = ["Note", "Terms"]
Terms = Agreement
