"""Regions of interest and box suppression."""
