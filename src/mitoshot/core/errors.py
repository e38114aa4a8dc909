"""User-facing errors. Each message states the cause and how to fix it."""


class MitoshotError(Exception):
    """Base class of every error that mitoshot raises deliberately."""


class InputError(MitoshotError):
    """The images or options are invalid."""


class LabelError(InputError):
    """Labels are missing, ambiguous, or do not match the images."""


class ModelError(MitoshotError):
    """A model file or pretrained weights cannot be loaded."""


class OutputError(MitoshotError):
    """A result cannot be written."""
