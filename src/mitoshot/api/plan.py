"""`plan`: what a job would take, estimated from a few of its real blocks."""

import time
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

import numpy as np

from mitoshot.api.segment import check_not_among_images, resolve_outputs
from mitoshot.blocks.resources import MIB, OVERHEAD
from mitoshot.blocks.runner import open_runner
from mitoshot.blocks.workspace import open_workspace
from mitoshot.core.box import Box, Triple, ceil_div, to_triple
from mitoshot.core.dataset import Dataset
from mitoshot.core.options import Compute
from mitoshot.inference.job import Job
from mitoshot.inference.options import Segmenting
from mitoshot.inference.prediction import Region
from mitoshot.inference.stack_statistics import StackStatistics, compute_stack_statistics
from mitoshot.inference.tiling import plan_compute, plan_layout, plan_tilings
from mitoshot.io.images import Source, open_images
from mitoshot.io.options import ImageOptions
from mitoshot.io.writing import write_dataset
from mitoshot.models.device import choose_device
from mitoshot.models.model import ModelSource, to_model

_BLOCKS_PER_WORKER = 4


@dataclass(frozen=True)
class Plan:
    """Estimates for this machine. `block_shape` is in pixels; `disk_mib` includes the outputs."""

    voxels: int
    blocks: int
    block_shape: Triple
    workers: int
    memory_mib: int
    disk_mib: int
    seconds: float


def plan(
    images: Source,
    model: ModelSource,
    output: Path | str,
    *,
    objects: Path | str | bool = False,
    probability: Path | str | bool = False,
    segmenting: Segmenting = Segmenting(),
    reading: ImageOptions = ImageOptions(),
    compute: Compute = Compute(),
) -> Plan:
    """Estimate the time, memory and disk space of `segment`. Only temporary files are written.

    Parameters
    ----------
    images, model, output, objects, probability, segmenting, reading, compute
        As for `segment`.

    Returns
    -------
    Plan
        `voxels`, `blocks`, `block_shape` (z, y, x), `workers`, `memory_mib`, `disk_mib` and
        `seconds`.

    Examples
    --------
    >>> mitoshot.plan(stack, model, "mask.tif").voxels == stack.size
    True
    """
    loaded, compute = to_model(model), replace(compute, scheduler=None)
    job = Job.open(open_images(images, reading), segmenting)
    job.check([loaded])
    volumes = job.images.volumes
    kinds, paths = resolve_outputs(job.images, output, objects, probability)
    check_not_among_images(paths.values(), images)
    layouts = [plan_layout(StackStatistics(volume, (), ()), Region(), loaded) for volume in volumes]
    with (
        open_workspace([]) as workspace,
        open_runner(workspace.scratch_directory, compute) as runner,
    ):
        per_call = plan_compute(runner, layouts, loaded, compute)
        tilings = plan_tilings(runner, layouts, loaded, per_call)
        # The sample runs where the whole job would.
        compute = replace(compute, device=choose_device(per_call.device))
        sizes = [prod(volume.shape) for volume in volumes]
        largest = int(np.argmax(sizes))
        grid = layouts[largest].grid
        raw_block = Box.of(grid.geometry.to_raw(tilings[largest].block))
        block_shape = raw_block.clip(Box.of(grid.valid_box.shape)).shape
        sample = _crop_job(job, largest, block_shape, _BLOCKS_PER_WORKER * runner.workers)
        start = time.perf_counter()
        statistics = compute_stack_statistics(runner, sample.dataset.volumes)
        result = sample.infer(runner, statistics, loaded, compute, objects="ids" in kinds)
        for kind in kinds:
            path = (
                workspace.scratch_directory
                / f"{kind}-{paths[kind].name if kind in paths else 'sample'}"
            )
            write_dataset(path, result.get_dataset(kind), runner, kind=kind)
        seconds = time.perf_counter() - start
        # The cost of the check does not grow with the images, so it is not timed.
        sample.check_images(runner, statistics, (loaded, *sample.rois.models))
        written = sum(path.stat().st_size for path in workspace.scratch_directory.rglob("*"))
        factor = sum(sizes) / sum(prod(volume.shape) for volume in sample.images.volumes)
        return Plan(
            voxels=sum(sizes),
            blocks=sum(
                prod(map(ceil_div, layout.grid.shape, tiling.block))
                for layout, tiling in zip(layouts, tilings, strict=True)
            ),
            block_shape=block_shape,
            workers=runner.workers,
            memory_mib=(OVERHEAD + runner.workers * runner.block_bytes) // MIB,
            disk_mib=int(written * factor / MIB) + 1,
            seconds=round(seconds * factor, 1),
        )


def _crop_job(job: Job, volume_index: int, block: Triple, block_count: int) -> Job:
    """Cut the job down to about `block_count` blocks from the middle of one volume."""
    volume = job.images.volumes[volume_index]
    valid, shape = volume.valid_box, list(block)
    for axis, length in enumerate(valid.shape):
        growth = block_count * prod(block) / prod(shape)
        shape[axis] = min(int(shape[axis] * max(growth, 1)), length)
    box = Box.of(shape).move(to_triple(np.add(valid.start, np.subtract(valid.shape, shape) // 2)))
    # Separate images of one block each keep the workers as busy only if there are several.
    copies = min(len(job.images.volumes), max(block_count * prod(block) // prod(shape), 1))
    crops = tuple(replace(volume.crop(box), name=str(index)) for index in range(copies))
    # The crop may not hold the point of --cell, so it takes its central cell.
    rois = replace(job.rois.crop(volume_index, box, copies), point=job.rois.point and ())
    return Job(Dataset(crops), job.segmenting, rois)
