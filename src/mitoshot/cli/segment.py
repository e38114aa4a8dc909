from dataclasses import asdict
from pathlib import Path
from typing import Any

import mitoshot
from mitoshot.cli import options
from mitoshot.cli.terminal import print_result


def segment(
    images: Path,
    /,
    *,
    model: Path,
    output: options.OutputName,
    objects: str | None = None,
    probability: str | None = None,
    dry_run: options.Flag = False,
    overwrite: options.Overwrite = False,
    segmenting: options.SegmentingGroup = options.CliSegmenting(),
    reading: options.ReadingGroup = options.CliImageOptions(),
    compute: options.ComputeGroup = options.CliCompute(),
) -> None:
    """Segment images with a trained model. An interrupted run resumes when it is repeated.

    Example: mitoshot segment stack.tif --model model.mitoshot -o mask.tif

    Parameters
    ----------
    images
        A stack, an image, or a directory of slices or of separate images.
    model
        A model from train or run.
    output
        The mask: .tif, .ome.zarr, .mrc, .h5, .nii.gz, or a directory, such as masks/.
    objects
        Also write an id for each object here.
    probability
        Also write the probabilities, from 0 to 255, here.
    dry_run
        Write nothing; print the blocks, memory, disk and time that the job would take.
    """
    arguments: dict[str, Any] = {
        "objects": False if objects is None else objects,
        "probability": False if probability is None else probability,
        "segmenting": segmenting,
        "reading": reading,
        "compute": compute,
    }
    if dry_run:
        print_result(asdict(mitoshot.plan(images, model, output, **arguments)), as_json=False)
        return
    mitoshot.segment(images, model, output, overwrite=overwrite, **arguments)
    print(*filter(None, (output, objects, probability)), sep="\n")
