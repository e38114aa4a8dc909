"""Tile planning: the output grid of each volume, and the blocks in which the network fills it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod, sqrt

from mitoshot.blocks.runner import Runner
from mitoshot.blocks.stage import fit_block
from mitoshot.core.box import Triple
from mitoshot.core.options import Compute
from mitoshot.inference.neighbor_mean import NeighborMean
from mitoshot.inference.prediction import Region, VolumeLayout
from mitoshot.inference.stack_statistics import StackStatistics
from mitoshot.models.device import choose_inference_device
from mitoshot.models.manifest import Manifest
from mitoshot.models.model import Model
from mitoshot.postprocessing.output_grid import OutputGrid

# Raw voxels in a block: few enough to balance the workers, enough to amortise each file.
_BLOCK_VOXELS = 16_000_000
# Slices in a block that also reads the neighbours beyond both of its ends.
_NEIGHBOR_MEAN_DEPTH = 32
PAPER_BYTES_PER_PIXEL = 200


@dataclass(frozen=True)
class Tiling:
    """`block` is in output pixels. `read_depth` slices are read at a time."""

    block: Triple
    read_depth: int
    neighbor_mean: NeighborMean | None


def plan_layout(
    statistics: StackStatistics, region: Region, model: Model, *, z_context: bool = True
) -> VolumeLayout:
    volume, manifest = statistics.volume, model.manifest
    grid = OutputGrid(model.get_geometry(volume.voxel_size), volume.valid_box, volume.shape)
    width = manifest.sizes.width * sqrt(prod(model.get_pixel_size_ratio(volume.voxel_size)))
    correlated = statistics if z_context else replace(statistics, correlations=())
    z_sampling = correlated.get_z_sampling(width, skip_slices=manifest.inference.skip_slices)
    return VolumeLayout(statistics, region, grid, width, z_sampling)


def plan_compute(
    runner: Runner, layouts: Sequence[VolumeLayout], model: Model, compute: Compute
) -> Compute:
    """Return the threads, device and precision of one call of the predictor."""
    shapes = [layout.statistics.volume.shape for layout in layouts]
    # With fewer slices than workers, each call takes several threads.
    single = compute.scheduler or any(prod(shape[1:]) > _BLOCK_VOXELS / 2 for shape in shapes)
    threads = 1 if single else max(runner.workers // sum(shape[0] for shape in shapes), 1)
    working_pixels = model.manifest.inference.tta_rotations * sum(
        prod(layout.grid.shape) * layout.grid.geometry.output_stride**2 for layout in layouts
    )
    device = choose_inference_device(working_pixels, compute.device)
    return Compute(threads=threads, device=device, precision=compute.precision)


def plan_tilings(
    runner: Runner, layouts: Sequence[VolumeLayout], model: Model, per_call: Compute
) -> list[Tiling]:
    slice_count = sum(layout.statistics.volume.shape[0] for layout in layouts)
    return [_plan_tiling(runner, item, model.manifest, per_call, slice_count) for item in layouts]


def _plan_tiling(
    runner: Runner, layout: VolumeLayout, manifest: Manifest, per_call: Compute, slice_count: int
) -> Tiling:
    volume, geometry = layout.statistics.volume, layout.grid.geometry
    raw_pixels = prod(geometry.output_pixel_size)
    # Each raw pixel is held as read, with no-data filled, and as float32.
    pixel_bytes = raw_pixels * (volume.data.dtype.itemsize + 10)
    pixel_bytes += _get_network_bytes(manifest, per_call) * geometry.output_stride**2
    neighbor_mean, read_bytes = None, runner.block_bytes / 6
    if manifest.input_depth > 1:
        neighbor_mean = NeighborMean.create(layout.statistics, layout.z_sampling)
        pixel_bytes += raw_pixels * neighbor_mean.bytes_per_pixel
        # Each slice that is read ahead brings its float32 neighbour mean.
        read_bytes /= 8
    tile = fit_block(
        (1, *layout.grid.shape[1:]),
        runner.block_bytes * (per_call.threads or 1) / pixel_bytes,
        depth=1,
        halo=geometry.to_output(geometry.halo),
        grid=geometry.output_step,
    )
    # A deep block of slow, full-size output would leave workers idle and lose work on a crash.
    depth = _BLOCK_VOXELS // (prod(tile) * max(raw_pixels, 16))
    depth = max(depth, _NEIGHBOR_MEAN_DEPTH if neighbor_mean else 1)
    depth = int(min(depth, max(slice_count // (4 * runner.workers), 1)))
    read_depth = volume.get_read_depth(
        int(prod(tile) * raw_pixels),
        max_bytes=read_bytes,
        max_slices=slice_count // (2 * runner.workers),
    )
    return Tiling((max(depth // read_depth, 1) * read_depth, *tile[1:]), read_depth, neighbor_mean)


def _get_network_bytes(manifest: Manifest, compute: Compute) -> int:
    """Return the predictor's peak memory for each working pixel of a tile."""
    if manifest.method == "paper":
        return PAPER_BYTES_PER_PIXEL
    # ONNX Runtime keeps memory for both the upright tile and the rotated one.
    orientations = 2 if manifest.inference.tta_rotations == 4 else 1
    return orientations * (260 if compute.precision == "float32" else 100)
