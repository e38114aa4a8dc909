"""Label reading: mapping labels to slices, and detecting their encoding."""
