"""Rewrites that do not depend on the target."""
