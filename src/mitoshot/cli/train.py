from pathlib import Path

import mitoshot
from mitoshot.cli import options
from mitoshot.models.settings import Training


def train(
    images: Path,
    /,
    *,
    labels: Path,
    output: options.Output,
    start: options.Start = None,
    within: Path | None = None,
    cell: str = "all",
    overwrite: options.Overwrite = False,
    training: options.TrainingGroup = Training(),
    labelling: options.LabellingGroup = options.CliLabelOptions(),
    reading: options.ReadingGroup = options.CliImageOptions(),
    compute: options.ComputeGroup = options.CliCompute(),
) -> None:
    """Train a model on a few labelled slices.

    Example: mitoshot train stack/ --labels labels/ -o model.mitoshot

    Parameters
    ----------
    images
        A stack, an image, or a directory of slices.
    labels
        A directory of masks, each named after its slice; a label volume; or ImageJ ROIs.
    output
        The model file to write.
    within
        A model or a mask of the cells in which the labels are complete.
    cell
        Which cells of --within: all, central, or the one at the pixel Y,X.
    """
    mitoshot.train(
        images,
        labels,
        output,
        training=training,
        start=start,
        within=within,
        cell=cell,
        labelling=labelling,
        reading=reading,
        compute=compute,
        overwrite=overwrite,
    )
    print(output)
