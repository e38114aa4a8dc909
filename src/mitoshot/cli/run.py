from pathlib import Path

import mitoshot
from mitoshot.cli import options
from mitoshot.models.settings import Training


def run(
    images: Path,
    /,
    *,
    labels: Path | None = None,
    output: options.Output,
    model: Path | None = None,
    nucleus_labels: Path | None = None,
    cell_labels: Path | None = None,
    overwrite: options.Overwrite = False,
    training: options.TrainingGroup = Training(),
    segmenting: options.SegmentingGroup = options.CliSegmenting(),
    labelling: options.LabellingGroup = options.CliLabelOptions(),
    reading: options.ReadingGroup = options.CliImageOptions(),
    compute: options.ComputeGroup = options.CliCompute(),
) -> None:
    """Train, segment, separate, measure and report. An interrupted run resumes when repeated.

    Example: mitoshot run stack/ --labels labels/ -o out

    Parameters
    ----------
    images
        A stack, an image, or a directory of slices or of separate images.
    labels
        A directory with masks named like a few slices, a label volume, or ImageJ ROIs.
    output
        The directory for the model, the mask, the objects, their table and the report.
    model
        A trained model to use, instead of training on --labels.
    nucleus_labels
        Masks of the nucleus. A model learns them, and is used for --exclude.
    cell_labels
        Masks of the cells. A model learns them, and is used for --within.
    """
    result = mitoshot.run(
        images,
        labels,
        output,
        model=model,
        nucleus_labels=nucleus_labels,
        cell_labels=cell_labels,
        training=training,
        segmenting=segmenting,
        labelling=labelling,
        reading=reading,
        compute=compute,
        overwrite=overwrite,
    )
    print(*result.paths, sep="\n")
