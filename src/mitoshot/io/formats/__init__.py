"""One module for each file format, and the registry that selects among them."""
