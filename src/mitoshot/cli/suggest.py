from pathlib import Path

import mitoshot
from mitoshot.cli import options


def suggest(
    images: Path,
    /,
    *,
    model: Path | None = None,
    count: int = 2,
    reading: options.ReadingGroup = options.CliImageOptions(),
    compute: options.ComputeGroup = options.CliCompute(),
) -> None:
    """List the most useful slices to label, the best first. Slices are counted from 0.

    Parameters
    ----------
    images
        A stack, or a directory of slices or of separate images.
    model
        With a model, slices are chosen for uncertainty and novelty; without one, for diversity.
    count
        The number of slices to list.
    """
    for suggestion in mitoshot.suggest(
        images, model, count=count, reading=reading, compute=compute
    ):
        region_option = f", --region {suggestion.region}" if suggestion.region else ""
        print(f"slice {suggestion.number} ({suggestion.name}){region_option}: {suggestion.reason}")
