"""Time and memory as the input grows, and what Dask costs. It needs 5 GB of disk."""

import os
from math import prod
from pathlib import Path
from unittest.mock import patch

import numpy as np
import tifffile
from distributed import LocalCluster

import mitoshot
from benchmarks.common import LUCCHI, print_table, time_command, write_large_stack
from mitoshot.blocks.resources import get_thread_count

TYPICAL, DEEP, WIDE = (100, 1728, 2022), (1000, 1728, 2022), (1, 30_000, 30_000)


def run(directory: Path) -> None:
    model = directory / "model.mitoshot"
    labels = LUCCHI.copy_labels(directory / "labels")
    costs = {"lucchi": time_command("train", LUCCHI.raw, "--labels", labels, "-o", model)}
    rows = []

    def time_segment(
        name: str, images: Path, pixel_count: int, output: str, *options: object
    ) -> None:
        command_line = [
            "segment",
            images,
            "--model",
            model,
            "-o",
            directory / output,
            "--overwrite",
            *options,
        ]
        seconds, peak = time_command(*command_line)
        if seconds < 5:
            seconds, peak = sorted(
                [(seconds, peak), time_command(*command_line), time_command(*command_line)]
            )[1]
        rows.append([name, f"{seconds:.1f}", f"{pixel_count / seconds / 1e6:.0f}", f"{peak:.0f}"])

    for shape in (TYPICAL, WIDE, DEEP):
        stack, name = write_large_stack(directory / "stack.tif", shape), " × ".join(map(str, shape))
        time_segment(name, stack, prod(shape), "mask.tif")
        time_segment(
            f"{name}, --objects", stack, prod(shape), "mask.tif", "--objects", directory / "o.tif"
        )
        time_segment(
            f"{name}, --memory 500MiB", stack, prod(shape), "mask.tif", "--memory", "500MiB"
        )
        if shape == TYPICAL:
            time_segment(f"{name}, --threads 1", stack, prod(shape), "mask.tif", "--threads", 1)
    plan = mitoshot.plan(stack, model, directory / "mask.tif")
    rows.append([f"{name}, as --dry-run predicts", plan.seconds, "", plan.memory_mib])
    time_segment(f"{name}, to Zarr", stack, prod(DEEP), "mask.zarr")
    worker_count = get_thread_count(mitoshot.Compute())
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    # A local cluster leaves its settings for the allocator in the environment.
    with (
        patch.dict(os.environ),
        LocalCluster(n_workers=worker_count, threads_per_worker=1, **loopback) as cluster,
    ):
        address = cluster.scheduler_address
        time_segment(
            f"{name}, to Zarr on Dask", stack, prod(DEEP), "mask.zarr", "--scheduler", address
        )
    pixel_count = _write_separate_images(directory / "tem")
    time_segment("8 separate images of up to 3552 × 4512", directory / "tem", pixel_count, "masks")
    print_table("The whole segment command", ["Input", "Seconds", "Mpx/s", "Peak (MiB)"], rows)

    large_labels = directory / "drawn"
    large_labels.mkdir()
    for slice_name in LUCCHI.labelled:
        mask = np.pad(LUCCHI.mask(slice_name), [(0, 1728 - 768), (0, 2022 - 1024)], "symmetric")
        tifffile.imwrite(large_labels / f"{slice_name}.tif", mask)
    costs[name] = time_command("train", stack, "--labels", large_labels, "-o", model, "--overwrite")
    rows = [[name, *(f"{value:.0f}" for value in cost)] for name, cost in costs.items()]
    print_table("The whole train command", ["Input", "Seconds", "Peak (MiB)"], rows)


def _write_separate_images(directory: Path) -> int:
    directory.mkdir()
    pixel_count = 0
    for index, name in enumerate(LUCCHI.names[::13]):
        image = np.rot90(LUCCHI.image(name), index)
        shape = (3552, 4512 - 300 * (index % 3))
        image = np.pad(
            image, [(0, padding) for padding in np.subtract(shape, image.shape)], "symmetric"
        )
        tifffile.imwrite(directory / f"cell {index}.tif", image)
        pixel_count += image.size
    return pixel_count
