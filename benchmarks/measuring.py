"""Measurements: accuracy on known shapes, speed against scikit-image, and scaling."""

from itertools import count
from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage.measure import label, marching_cubes, mesh_surface_area, regionprops_table

from benchmarks.common import DATA, LUCCHI, print_table, time_call
from mitoshot.analysis.measurements import measure_objects
from mitoshot.blocks.runner import open_runner
from mitoshot.core.options import Compute
from tests.analysis.shapes import capsule, ellipsoid, measured, source

SHARED_PROPERTIES = ("label", "area", "centroid", "axis_major_length", "axis_minor_length")
_scratch_index = count()


def compute_mesh_surface(mask, spacing) -> float:
    return mesh_surface_area(*marching_cubes(np.pad(mask, 1), 0.5, spacing=spacing)[:2])


def measure_with_scikit_image(ids, voxel):
    def surface(mask):
        return compute_mesh_surface(mask, voxel)

    return regionprops_table(
        ids, properties=SHARED_PROPERTIES, extra_properties=[surface], spacing=voxel
    )


def time_measure(directory: Path, ids, voxel, threads=None) -> float:
    with open_runner(directory / str(next(_scratch_index)), Compute(threads=threads)) as runner:
        return time_call(lambda: measure_objects(runner, [source(ids, voxel)]))[1]


def generate_ellipsoids(object_count: int) -> np.ndarray:
    """Ellipsoids of about 100 voxels, 1,000 in each layer of 10 slices."""
    rng = np.random.default_rng(0)
    axis = np.arange(10) - 4.5
    z, y, x = rng.uniform(2, 4, (3, object_count, 1, 1, 1))
    inside = (axis[:, None, None] / z) ** 2 + (axis[:, None] / y) ** 2 + (axis / x) ** 2 <= 1
    ids = inside * np.arange(1, object_count + 1, dtype=np.uint32)[:, None, None, None]
    return ids.reshape(-1, 25, 40, 10, 10, 10).transpose(0, 3, 1, 4, 2, 5).reshape(-1, 250, 400)


def report_accuracy() -> None:
    rows = []
    for voxel in ((20, 20, 20), (50, 5, 5)):
        for name, (mask, volume, surface) in {
            "sphere, radius 250": ellipsoid((250, 250, 250), voxel),
            "ellipsoid, radii 200, 300, 500": ellipsoid((200, 300, 500), voxel),
            "tube along x, radius 200": capsule((0, 0, 1), 1000, 200, voxel),
            "slanting tube, radius 200": capsule((1, 0.5, 0.3), 1000, 200, voxel),
        }.items():
            columns = measured(mask, voxel).objects
            mesh_surface = compute_mesh_surface(mask, np.divide(voxel, 1000))
            ratios = (
                columns["volume_um3"][0] / volume,
                columns["surface_um2"][0] / surface,
                mesh_surface / surface,
            )
            rows.append([name, voxel, *(f"{ratio - 1:+.1%}" for ratio in ratios)])
    header = ["Shape (nm)", "Voxel (nm)", "Volume", "Surface", "Surface by marching cubes"]
    print_table("Error on known shapes", header, rows)


def report_speed(directory: Path) -> None:
    datasets = {"10,000 generated objects": (generate_ellipsoids(10_000), (10, 10, 10))}
    if DATA.is_dir():
        import nibabel

        masks = np.array([LUCCHI.mask(name) for name in LUCCHI.names])
        datasets["lucchi"] = ndimage.label(masks)[0], (5, 5, 5)
        urocell_path = sorted((DATA / "urocell-instances").rglob("*.nii.gz"))[0]
        datasets["urocell, one volume"] = (
            label(np.array(nibabel.load(urocell_path).dataobj)),
            (15, 16, 16),
        )
    rows = []
    for name, (ids, voxel) in datasets.items():
        ids = np.ascontiguousarray(ids, np.uint32)
        reference_seconds = time_call(lambda: measure_with_scikit_image(ids, voxel))[1]  # noqa: B023
        serial_seconds, parallel_seconds = (
            time_measure(directory, ids, voxel, 1),
            time_measure(directory, ids, voxel),
        )
        times = (f"{value:.2f}" for value in (reference_seconds, serial_seconds, parallel_seconds))
        rows.append(
            [
                name,
                *times,
                f"{reference_seconds / serial_seconds:.1f}×",
                f"{reference_seconds / parallel_seconds:.1f}×",
            ]
        )
    header = ["Ids", "scikit-image (s)", "One thread (s)", "All threads (s)", "One", "All"]
    print_table(
        "All of mitoshot's columns against regionprops_table with marching cubes", header, rows
    )


def report_scaling(directory: Path) -> None:
    small_seconds, large_seconds = (
        min(time_measure(directory, ids, (10, 10, 10)) for _ in range(2))
        for ids in map(generate_ellipsoids, (10_000, 100_000))
    )
    header = ["10,000 objects (s)", "100,000 objects (s)", "Ratio"]
    print_table(
        "Ten times the objects",
        header,
        [[f"{small_seconds:.2f}", f"{large_seconds:.2f}", f"{large_seconds / small_seconds:.1f}"]],
    )


def run(directory: Path) -> None:
    report_accuracy()
    report_speed(directory)
    report_scaling(directory)
