"""Operators in terms of others: a folder for each domain, and in it a file for each family."""
