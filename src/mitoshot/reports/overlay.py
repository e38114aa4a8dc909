"""A PNG of a few slices with their outlines."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mitoshot.analysis.colors import PALETTE
from mitoshot.core.arrays import Array, LazyArray
from mitoshot.core.dataset import Dataset
from mitoshot.core.mapper import Mapper
from mitoshot.core.sampling import sample_evenly
from mitoshot.reports.formatting import get_slice_names
from mitoshot.reports.montage import PANEL_SIDE, draw_montage
from mitoshot.reports.thumbnails import render_thumbnails

_SLICE_COUNT = 4


def write_overlay(
    path: Path,
    images: Dataset,
    ids: Sequence[LazyArray],
    mapper: Mapper,
    backgrounds: Mapping[str, Array] | None = None,
) -> None:
    """Draw a few evenly spaced slices. The arguments are those of `ReportContent`."""
    names = get_slice_names(images)
    backgrounds = backgrounds or {}
    candidates = [i for i, name in enumerate(names) if name in backgrounds] or range(len(names))
    indices = [candidates[i] for i in sample_evenly(len(candidates), _SLICE_COUNT)]
    thumbnails = render_thumbnails(mapper, images, ids, indices, PANEL_SIDE)
    captions, panels = [names[index] for index in indices], []
    for name, thumbnail in zip(captions, thumbnails, strict=True):
        image = thumbnail.with_background(backgrounds.get(name)).image
        pixels, outlines = np.repeat(image[..., None], 3, axis=2), thumbnail.compute_outlines()
        pixels[outlines > 0] = PALETTE[outlines[outlines > 0] - 1]
        panels.append(pixels)
    draw_montage(panels, captions).save(path, "PNG", compress_level=1)
