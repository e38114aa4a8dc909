"""A PNG of the errors on the worst slices."""

import io
from collections.abc import Sequence
from functools import partial

import numpy as np
from PIL import Image, ImageDraw, ImageOps
from PIL.PngImagePlugin import PngInfo

from mitoshot.analysis.comparison import Comparison, PixelClass, find_worst_slices
from mitoshot.core.arrays import Array, ComputedArray, CroppedArray, LazyArray
from mitoshot.core.box import Box
from mitoshot.core.dataset import Dataset, Volume
from mitoshot.core.mapper import Mapper
from mitoshot.io.ownership import FIGURE_SOFTWARE
from mitoshot.reports.montage import CAPTION_HEIGHT, FONT_SIZE, GAP, PANEL_SIDE, draw_montage
from mitoshot.reports.thumbnails import Thumbnail, render_thumbnails

_SLICE_COUNT = 4
_OPACITY = 0.55
_CLASS_COUNT = 8
_LEGEND_WIDTH = 720
# The Okabe-Ito colours, which remain distinct with colour blindness.
LEGEND = {
    PixelClass.TRUE_POSITIVE: ("True positive", (0, 158, 115)),
    PixelClass.FALSE_POSITIVE: ("False positive", (213, 94, 0)),
    PixelClass.MISS: ("Miss", (0, 114, 178)),
    PixelClass.SPLIT: ("Split", (240, 228, 66)),
    PixelClass.MERGE: ("Merge", (204, 121, 167)),
    PixelClass.UNLABELLED: ("Not scored", (255, 255, 255)),
}


def draw_errors(
    mapper: Mapper, comparisons: Sequence[Comparison], names: Sequence[str], images: Dataset | None
) -> bytes:
    """Return the PNG. `names` and `images.slices` have an entry for each slice of the mask."""
    worst = find_worst_slices(mapper, comparisons, _SLICE_COUNT)
    volumes, encoded, captions = [], [], []
    for comparison, z in worst:
        section = comparison.section
        slice_index, plane = section.slice_indices[z], Box.of(section.window.shape).plane(z)
        read = partial(_read_encoded_errors, comparison, z)
        encoded.append(ComputedArray(plane.shape, np.dtype(np.uint32), read))
        background: LazyArray = ComputedArray(plane.shape, np.dtype(np.uint8), _read_zeros)
        if images is not None:
            image, image_z = images.slices[slice_index]
            background = CroppedArray(image.data, section.window.plane(image_z))
        volumes.append(Volume(names[slice_index], background, section.predicted.voxel_size))
        captions.append(names[slice_index])
    thumbnails = render_thumbnails(
        mapper, Dataset(tuple(volumes)), encoded, range(len(worst)), PANEL_SIDE
    )
    figure = _add_legend(draw_montage(list(map(_paint_errors, thumbnails)), captions))
    metadata, content = PngInfo(), io.BytesIO()
    metadata.add_text("Software", FIGURE_SOFTWARE)
    figure.save(content, "PNG", pnginfo=metadata, compress_level=3)
    return content.getvalue()


def _read_encoded_errors(comparison: Comparison, z: int, box: Box) -> Array:
    """Pack the class and the low bits of the id into one value, to downsample them together."""
    ids = comparison.section.predicted.data.read(box.plane(z)).astype(np.uint32)
    return ids * _CLASS_COUNT + comparison.classify_pixels(box.plane(z))


def _read_zeros(box: Box) -> Array:
    return np.zeros(box.shape, np.uint8)


def _paint_errors(thumbnail: Thumbnail) -> Array:
    ids, classes = np.divmod(thumbnail.ids, _CLASS_COUNT)
    is_outline = Thumbnail(thumbnail.image, ids).compute_outlines() > 0
    pixels = np.repeat(thumbnail.image[..., None], 3, axis=2)
    for pixel_class, (_, color) in LEGEND.items():
        selection = classes == pixel_class
        pixels[selection] = (1 - _OPACITY) * pixels[selection] + np.multiply(_OPACITY, color)
        pixels[selection & is_outline] = color
    return pixels


def _add_legend(montage: Image.Image) -> Image.Image:
    margins = (0, 0, max(_LEGEND_WIDTH - montage.width, 0), CAPTION_HEIGHT)
    figure = ImageOps.expand(montage, margins, "white")
    canvas, left, top = ImageDraw.Draw(figure), GAP, montage.height
    for label, color in LEGEND.values():
        canvas.rectangle((left, top, left + FONT_SIZE, top + FONT_SIZE), color, "black")
        left += FONT_SIZE + GAP // 2
        canvas.text((left, top), label, "black", font_size=FONT_SIZE)
        left += int(canvas.textlength(label, font_size=FONT_SIZE)) + 2 * GAP
    return figure
