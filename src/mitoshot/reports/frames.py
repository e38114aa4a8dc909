"""The frames of the report's slice viewer, encoded within a fixed total size."""

import base64
import io
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mitoshot.analysis.colors import PALETTE
from mitoshot.core.arrays import Array
from mitoshot.core.dataset import Volume
from mitoshot.core.mapper import Mapper
from mitoshot.reports.charts import round_up_step
from mitoshot.reports.content import ReportContent
from mitoshot.reports.formatting import format_number, get_slice_names
from mitoshot.reports.thumbnails import Thumbnail, render_thumbnails

_MAX_SIDE = 880
_MAX_TOTAL_BYTES = 11_000_000


def encode_frames(
    mapper: Mapper, content: ReportContent, indices: Sequence[int]
) -> list[dict[str, Any]]:
    slices, names, frames = content.images.slices, get_slice_names(content.images), []
    thumbnails = render_thumbnails(mapper, content.images, content.ids, indices, _MAX_SIDE)
    for thumbnail, index in zip(thumbnails, indices, strict=True):
        thumbnail = thumbnail.with_background(content.backgrounds.get(names[index]))
        image, outlines = _encode_thumbnail(thumbnail, _MAX_TOTAL_BYTES // len(indices))
        frames.append(
            {
                "index": index,
                "name": names[index],
                "trained": index in content.trained,
                "image": image,
                "outlines": outlines,
                "aspect": thumbnail.image.shape[1] / thumbnail.image.shape[0],
                **_compute_scale_bar(slices[index][0]),
            }
        )
    return frames


def read_backgrounds(report_path: Path) -> dict[str, Array]:
    """Return the grey thumbnails in a report, by slice name. A damaged report gives fewer."""
    backgrounds = {}
    with suppress(OSError, ValueError, KeyError, TypeError):
        match = re.search(rb'<script id="frames"[^>]*>(.*?)</script>', report_path.read_bytes())
        for frame in json.loads(match[1]) if match else []:
            encoded = io.BytesIO(base64.b64decode(frame["image"].partition(",")[2]))
            backgrounds[frame["name"]] = np.asarray(Image.open(encoded, formats=["JPEG"]))
    return backgrounds


def _encode_thumbnail(thumbnail: Thumbnail, max_bytes: int) -> tuple[str, str]:
    while True:
        outlines = Image.fromarray(thumbnail.compute_outlines())
        outlines.putpalette(bytes(3) + PALETTE.tobytes())
        urls = (
            _to_data_url(Image.fromarray(thumbnail.image), "jpeg", {"quality": 65}),
            _to_data_url(outlines, "png", {"transparency": 0, "compress_level": 1}),
        )
        size_ratio = sum(map(len, urls)) / max_bytes
        if size_ratio <= 1:
            return urls
        width, height = (max(int(n * 0.95 / size_ratio**0.5), 1) for n in outlines.size)
        thumbnail = thumbnail.resize(width, height)


def _to_data_url(image: Image.Image, image_format: str, options: dict[str, int]) -> str:
    encoded = io.BytesIO()
    image.save(encoded, image_format, **options)
    return f"data:image/{image_format};base64,{base64.b64encode(encoded.getbuffer()).decode()}"


def _compute_scale_bar(volume: Volume) -> dict[str, Any]:
    pixel_size = volume.voxel_size.x
    width = volume.valid_box.shape[2] * (pixel_size or 1)
    length = round_up_step(width / 10)
    value, unit = (length / 1000, "µm") if pixel_size and length >= 1000 else (length, "nm")
    return {
        "bar": f"{format_number(value)} {unit if pixel_size else 'px'}",
        "barFraction": length / width,
    }
