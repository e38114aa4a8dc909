from pathlib import Path

import mitoshot
from mitoshot.cli import options
from mitoshot.cli.terminal import print_result


def info(
    path: Path,
    /,
    *,
    json: options.Json = False,
    reading: options.ReadingGroup = options.CliImageOptions(),
) -> None:
    """Describe images (shape, type, voxel size), a model (its manifest) or a result.

    Parameters
    ----------
    path
        An image file, a directory of images, a model, or a directory that run wrote.
    """
    description = mitoshot.info(path, reading=reading)
    images = []
    if not json:
        images = description.pop("images", [])
        # The command shows the settings more briefly.
        description.pop("settings", None)
    for entry in (description, *images):
        print_result(entry, as_json=json)
