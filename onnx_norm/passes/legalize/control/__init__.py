"""Sequences, optionals, If, Loop and Scan, for a target that lacks them or some of their forms."""
