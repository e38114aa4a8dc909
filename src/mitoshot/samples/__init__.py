"""A generated stack with ground truth, and a real sample to download."""
