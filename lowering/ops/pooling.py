"""Pooling, in any rank."""
