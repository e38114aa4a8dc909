"""Segmentation metrics and object measurements."""
