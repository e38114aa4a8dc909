"""The napari plugin: a front end to the public functions."""
