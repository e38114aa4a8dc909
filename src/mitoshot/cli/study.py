from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import mitoshot
from mitoshot.cli import options
from mitoshot.models.settings import Training
from mitoshot.studies.options import StudyKind, StudyOptions

StudyGroup = Annotated[
    StudyOptions,
    options.flatten_into_panel("Size of the study", position=0),
    Parameter(consume_multiple=True),
]


def study(
    kind: StudyKind,
    images: Path,
    /,
    *,
    truth: Path,
    output: options.Output,
    overwrite: options.Overwrite = False,
    study_options: StudyGroup = StudyOptions(),
    training: options.TrainingGroup = Training(),
    labelling: options.LabellingGroup = options.CliLabelOptions(),
    reading: options.ReadingGroup = options.CliImageOptions(),
    compute: options.ComputeGroup = options.CliCompute(),
) -> None:
    """Run one of the paper's experiments on labelled data, and write a table and a figure.

    Example: mitoshot study curve stack/ --truth masks/ -o studies/ --method paper

    Parameters
    ----------
    kind
        Random splits, the ablation of Table 3, the learning curve of Figure 7, the L1 sparsity of
        Figure 4, the grid search over trees, the panels of Figure 5, or training on one image.
    images
        A stack, or a directory of slices or images.
    truth
        Masks for three or more slices, in any form that train accepts except scribbles.
    output
        The directory for KIND.csv and KIND.png.
    """
    mitoshot.study(
        kind,
        images,
        truth,
        output,
        options=study_options,
        training=training,
        labelling=labelling,
        reading=reading,
        compute=compute,
        overwrite=overwrite,
    )
    print((output / f"{kind}.csv").read_text(encoding="utf-8-sig"), end="")
