"""report.html: one file that opens offline."""

from base64 import b64encode
from math import prod
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from mitoshot.core.arrays import Array
from mitoshot.core.dataset import Dataset
from mitoshot.core.mapper import Mapper
from mitoshot.core.object_scores import format_bias
from mitoshot.core.sampling import sample_evenly
from mitoshot.core.version import __version__
from mitoshot.reports import tables
from mitoshot.reports.charts import build_slice_profile
from mitoshot.reports.content import ReportContent
from mitoshot.reports.formatting import format_number, format_slice_ranges, get_slice_names
from mitoshot.reports.frames import encode_frames
from mitoshot.reports.preview_3d import encode_surface_points

_EVEN_FRAME_COUNT, _TRAINED_FRAME_COUNT, _UNCERTAIN_FRAME_COUNT = 50, 4, 4


def write_report(path: Path, content: ReportContent, mapper: Mapper) -> None:
    """Write the page. Each part has a size limit, which keeps it under 20 MB."""
    images, measurements = content.images, content.measurements
    first, slices = images.volumes[0], images.slices
    names = get_slice_names(images)
    trained = sorted(content.trained)
    uncertainty = np.nan_to_num(np.asarray(content.uncertainty, float))
    uncertain_slices = _select_uncertain_slices(uncertainty, trained, separate=images.separate)
    frame_indices = {*sample_evenly(len(slices), _EVEN_FRAME_COUNT), *uncertain_slices}
    frame_indices |= {trained[i] for i in sample_evenly(len(trained), _TRAINED_FRAME_COUNT)}
    indices = sorted(frame_indices)
    area_label, areas = _compute_slice_areas(images, measurements.slice_pixels)
    miniature = measurements.miniature if measurements.count else None
    notes = [*content.notes, *measurements.notes, *tables.build_warnings(measurements)]
    kind = "stacks" if len(slices) > len(images.volumes) else "images"
    environment = Environment(
        loader=PackageLoader("mitoshot.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["bias"] = format_bias
    truth = content.truth_scores
    page = environment.get_template("report.html").render(
        title=f"{len(images.volumes):,} {kind}" if images.separate else first.name,
        description=_describe_images(images, kind),
        noun="slice" if kind == "stacks" else "image",
        slice_count=len(slices),
        trained=format_slice_ranges(names, trained),
        cards=tables.build_cards(measurements),
        notes=list(dict.fromkeys(notes)),
        score=content.score,
        truth=truth,
        truth_slices=truth and format_slice_ranges(names, truth.slice_indices),
        error_figure=b64encode(truth.error_figure).decode()
        if truth and truth.error_figure
        else None,
        frames=encode_frames(mapper, content, indices),
        preview=None if miniature is None else encode_surface_points(miniature),
        preview_name=first.name if images.separate else None,
        to_scale=None not in first.voxel_size,
        distributions=tables.build_histograms(measurements),
        area=build_slice_profile(area_label, areas, names, trained, separate=images.separate),
        uncertainty=build_slice_profile(
            "Uncertainty", uncertainty, names, trained, separate=images.separate
        )
        if uncertain_slices
        else None,
        uncertain_slices=[
            (indices.index(n), names[n], format_number(uncertainty[n])) for n in uncertain_slices
        ],
        summary=tables.format_summary_table(measurements),
        objects=tables.format_object_table(measurements),
        settings=content.settings,
        version=__version__,
    )
    path.write_text(page, "utf-8", errors="replace")


def _select_uncertain_slices(
    uncertainty: Array, trained: list[int], *, separate: bool
) -> list[int]:
    """Return the most uncertain unlabelled slices; in a stack, a minimum distance apart."""
    min_distance = 0 if separate else len(uncertainty) // 25
    selected: list[int] = []
    candidates = np.setdiff1d(np.arange(len(uncertainty)), trained)
    while len(candidates) and len(selected) < _UNCERTAIN_FRAME_COUNT:
        selected.append(int(candidates[uncertainty[candidates].argmax()]))
        candidates = candidates[np.abs(candidates - selected[-1]) > min_distance]
    return selected


def _compute_slice_areas(images: Dataset, object_pixels: Array) -> tuple[str, Array]:
    _, y, x = images.volumes[0].voxel_size
    if y and x and not images.separate:
        return "Area (µm²)", object_pixels * (y * x / 1e6)
    pixels = [prod(volume.valid_box.shape[1:]) for volume, _ in images.slices]
    return "Area (% of the image)", 100 * object_pixels / pixels


def _describe_images(images: Dataset, kind: str) -> str:
    first, last = images.volumes[0], images.volumes[-1]
    if images.separate:
        return f"Separate {kind}, {first.name} to {last.name}, each measured on its own."
    depth, height, width = first.shape
    size = f"{width:,} × {height:,} pixels"
    z, y, x = first.voxel_size
    size += f" of {x:.4g} × {y:.4g} nm" if x and y else ""
    if depth == 1:
        return f"One image of {size}, measured in 2D."
    z_step = f" {z:.4g} nm apart," if z else ""
    return f"A stack of {depth:,} slices,{z_step} each {size}."
