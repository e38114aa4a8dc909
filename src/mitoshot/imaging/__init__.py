"""Intensity statistics, slice correlation and resampling."""
