"""A grid of captioned RGB panels."""

from collections.abc import Sequence
from math import ceil, sqrt

import numpy as np
from PIL import Image, ImageDraw

from mitoshot.core.arrays import Array
from mitoshot.core.box import ceil_div

PANEL_SIDE, GAP, CAPTION_HEIGHT, FONT_SIZE = 720, 12, 30, 16


def draw_montage(panels: Sequence[Array], captions: Sequence[str]) -> Image.Image:
    """Arrange (y, x, 3) uint8 `panels` in rows on a white background."""
    height, width, _ = np.max([panel.shape for panel in panels], axis=0).tolist()
    column_count = ceil(sqrt(len(panels)))
    panel_width, panel_height = width + GAP, height + CAPTION_HEIGHT
    row_count = ceil_div(len(panels), column_count)
    size = (column_count * panel_width + GAP, row_count * panel_height + GAP)
    montage = Image.new("RGB", size, "white")
    for index, (panel, caption) in enumerate(zip(panels, captions, strict=True)):
        row, column = divmod(index, column_count)
        left, top = GAP + column * panel_width, row * panel_height
        montage.paste(Image.fromarray(panel), (left, top + CAPTION_HEIGHT))
        ImageDraw.Draw(montage).text((left, top + 8), caption, "black", font_size=FONT_SIZE)
    return montage
