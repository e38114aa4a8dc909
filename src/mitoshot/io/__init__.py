"""Reading images and labels, and writing results."""
