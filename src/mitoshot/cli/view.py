import os
import sys
from importlib.util import find_spec
from pathlib import Path

from mitoshot.cli import options
from mitoshot.core.errors import InputError, MitoshotError


def view(
    path: Path | None = None,
    /,
    *,
    project: Path | None = None,
    reading: options.ReadingGroup = options.CliImageOptions(),
) -> None:
    """Open images or a result in napari, to paint, train, correct and segment.

    Example: mitoshot view stack.tif

    Parameters
    ----------
    path
        A stack, an image, a directory of them, or a directory that run wrote.
    project
        The directory for labels, models and results. By default NAME_mitoshot, beside the images.
    """
    if path is not None and not path.exists():
        raise InputError(f"{path}: no such file or directory.")
    if find_spec("napari") is None:
        raise MitoshotError('view needs napari. Install it with: pip install "mitoshot[napari]"')
    if not has_display():
        raise MitoshotError("view needs a display. On a remote machine, use a remote desktop.")
    import napari

    from mitoshot.napari.window import open_window

    panel = open_window()
    if path is not None:
        panel.open(path, reading=reading, project=project)
    napari.run()


def has_display() -> bool:
    """Without a display, Qt aborts the process."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
