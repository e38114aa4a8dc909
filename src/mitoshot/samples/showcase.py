"""`demo`: train, segment, measure and evaluate on a sample stack."""

from pathlib import Path
from typing import Literal

import numpy as np

from mitoshot.api.evaluate import Evaluation, evaluate
from mitoshot.api.run import run
from mitoshot.blocks.runner import open_runner
from mitoshot.blocks.workspace import open_workspace
from mitoshot.core.arrays import Array, SlicedArray, read_all
from mitoshot.core.dataset import Dataset, Volume, VoxelSize
from mitoshot.core.options import Compute
from mitoshot.io.images import open_masks
from mitoshot.io.options import ImageOptions
from mitoshot.io.raw_array import ResultKind
from mitoshot.io.writing import write_dataset
from mitoshot.models.settings import Training

_VNC_VOXEL_NM = "50,4.6,4.6"


def demo(
    output: Path | str = "mitoshot-demo",
    *,
    data: Literal["generated", "vnc"] = "generated",
    training: Training = Training(),
    compute: Compute = Compute(),
    overwrite: bool = False,
) -> Evaluation:
    """Call `run` on a sample stack with its first and last slices labelled, and score the others.

    Parameters
    ----------
    output
        The result directory. The sample is stored in its subdirectory `generated` or `vnc`.
    data
        "generated" is a synthetic stack of shape (24, 512, 512). "vnc" is a Drosophila ventral
        nerve cord of shape (20, 1024, 1024), downloaded once (20 MB, non-commercial use only).
    training
        How the model is trained.
    compute
        Threads, memory limit and device.
    overwrite
        Replace an earlier result in `output`.

    Returns
    -------
    Evaluation
        The scores of the objects against the ground truth, as `evaluate` returns them.

    Examples
    --------
    >>> scores = mitoshot.demo("demo", training=mitoshot.Training(effort="low"))
    >>> len(scores.scored)
    22
    """
    sample_directory = Path(output) / data
    if data == "vnc":
        from mitoshot.samples.download import fetch_vnc

        images, truth = fetch_vnc(sample_directory)
        reading = ImageOptions(voxel_size=_VNC_VOXEL_NM)
    else:
        images, truth, reading = (
            sample_directory / "images.tif",
            sample_directory / "truth.tif",
            ImageOptions(),
        )
        if not images.exists():
            _write_generated_sample(images, truth)
    labels = sample_directory / "labels.tif"
    if not labels.exists():
        _write_end_labels(truth, labels)
    result = run(
        images,
        labels,
        output,
        training=training,
        reading=reading,
        compute=compute,
        overwrite=overwrite,
    )
    return evaluate(result.objects, truth)


def _write_generated_sample(images: Path, truth: Path) -> None:
    from mitoshot.samples.synthetic import generate

    stack = generate()
    # ResultKind has no value for a grey image; uint8 probabilities are stored the same way.
    _write_volume(truth, stack.mitochondria.astype(np.uint16), stack.voxel_size, "ids")
    _write_volume(images, stack.image, stack.voxel_size, "probability")


def _write_end_labels(truth: Path, labels: Path) -> None:
    volume = open_masks(truth, ImageOptions(stack=True)).volumes[0]
    ids = read_all(volume.data).astype(np.uint16)
    ids[1:-1] = 0
    _write_volume(labels, ids, volume.voxel_size, "ids")


def _write_volume(path: Path, voxels: Array, voxel_size: VoxelSize, kind: ResultKind) -> None:
    dataset = Dataset((Volume(path.stem, SlicedArray(voxels), voxel_size),))
    with (
        open_workspace([path], overwrite=True) as workspace,
        open_runner(workspace.scratch_directory, Compute()) as runner,
    ):
        write_dataset(workspace.get_staged_path(path), dataset, runner, kind=kind)
