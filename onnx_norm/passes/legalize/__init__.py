"""Rewrites into what one target runs."""
