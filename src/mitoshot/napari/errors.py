"""Conversion of exceptions to messages for the panel."""

import logging

import mitoshot


class TaskCancelledError(Exception):
    """Raised inside a cancelled task at its next progress report."""


def format_error(error: BaseException) -> str:
    """Return the message for the user. The traceback of an unexpected error is logged."""
    if isinstance(error, mitoshot.MitoshotError):
        return str(error)
    if isinstance(error, MemoryError):
        return "Out of memory. Close other programs, and try again."
    if isinstance(error, OSError):
        return f"{error.filename or 'A file'} cannot be used: {error.strerror or error}."
    logging.getLogger("mitoshot").error("Unexpected error", exc_info=error)
    return f"Unexpected error ({type(error).__name__}: {error}). Please report it."
