"""Operators in terms of others. Each file of a domain's folder has one decomposition."""
