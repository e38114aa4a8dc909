from pathlib import Path
from typing import Literal

import mitoshot
from mitoshot.cli import options
from mitoshot.cli.terminal import print_message
from mitoshot.models.settings import Training


def demo(
    *,
    output: options.Output = Path("mitoshot-demo"),
    data: Literal["generated", "vnc"] = "generated",
    overwrite: options.Overwrite = False,
    training: options.TrainingGroup = Training(),
    compute: options.ComputeGroup = options.CliCompute(),
) -> None:
    """Train on the first and last slices of a sample stack, segment it, and score the result.

    Parameters
    ----------
    output
        The directory for the sample and the results.
    data
        A generated stack, or vnc: real Drosophila nerve cord, downloaded from its authors.
    """
    scores = mitoshot.demo(
        output, data=data, training=training, compute=compute, overwrite=overwrite
    )
    print(
        f"IoU {scores.iou:.3f}, F1 {scores.f1:.3f}, object F1 {scores.object_f1:.3f} on the "
        f"{len(scores.scored)} slices whose labels the model did not see."
    )
    print_message(f"Open {output / 'report.html'} to see the result.")
