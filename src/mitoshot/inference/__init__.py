"""The ordered inference stages, tile planning and regions of interest."""
