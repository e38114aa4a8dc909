"""Outlines from other programs, and their rasterisation as object ids."""
