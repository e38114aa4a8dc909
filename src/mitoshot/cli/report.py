from pathlib import Path

import mitoshot
from mitoshot.cli import options


def report(
    result: Path,
    /,
    *,
    truth: Path | None = None,
    images: Path | None = None,
    labelling: options.LabellingGroup = options.CliLabelOptions(),
    compute: options.ComputeGroup = options.CliCompute(),
) -> None:
    """Measure a result again, and replace its tables, overlay and report.

    Example: mitoshot report out

    Parameters
    ----------
    result
        A directory that run wrote. Objects or masks that you edited are measured as they are now.
    truth
        Labels of slices that the model was not trained on. The report shows the scores on them.
    images
        The images of the run, if they have moved.
    """
    rebuilt = mitoshot.report(
        result, truth=truth, images=images, labelling=labelling, compute=compute
    )
    print(*rebuilt.paths, sep="\n")
