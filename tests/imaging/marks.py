"""Marks drawn on uint8 (y, x) images, for the tests and for benchmarks/non_tissue.py.

Each function returns a layer's opacity from 0 to 1 and its intensity from 0 (black) to 1 (white).
"""

from functools import partial

import cv2
import numpy as np

FONT = cv2.FONT_HERSHEY_SIMPLEX


def draw_text(shape, text, origin, scale):
    canvas = np.zeros(shape, np.uint8)
    cv2.putText(canvas, text, origin, FONT, scale, 255, max(round(2.5 * scale), 1), cv2.LINE_AA)
    return canvas / np.float32(255)


def draw_caption(shape, level, turns=0):
    rows, columns = shape = shape[::-1] if turns % 2 else shape
    height, scale = rows // 8, min(shape) / 1100
    opacity = np.zeros(shape, np.float32)
    opacity[-height:] = 1
    ink = draw_text(shape, "sample_01.tif   Print Mag: 12000x", (6, rows - height * 3 // 5), scale)
    ink += draw_text(shape, "HV=80.0kV   10:15 01/02/2020   500 nm", (6, rows - height // 5), scale)
    ink[-height * 3 // 4 : -height * 5 // 8, columns * 3 // 4 : columns * 19 // 20] = 1
    intensity = level + ((level < 0.5) - level) * ink.clip(0, 1)
    return np.rot90(opacity, turns), np.rot90(intensity, turns)


def draw_scale_bar(shape, level, boxed=False):
    rows, columns = shape
    left, top, scale = columns // 12, rows * 9 // 10, min(shape) / 800
    ink = draw_text(shape, "500 nm", (left + columns // 40, top - rows // 60), scale)
    ink[top : top + max(rows // 90, 4), left : left + columns // 5] = 1
    if not boxed:
        return ink, level
    opacity = np.zeros(shape, np.float32)
    opacity[top - rows // 14 : top + rows // 30, left - 10 : left + columns // 5 + 10] = 1
    return opacity, np.abs(1 - level - ink)


def draw_overlay_text(shape, level):
    origin = (20, shape[0] // 12)
    return draw_text(shape, "HV 80 kV  Mag 20000x  WD 4.1 mm", origin, min(shape) / 750), level


def draw_border(shape, level):
    inner = np.zeros(np.subtract(shape, (52, 36)), np.float32)
    return np.pad(inner, [(12, 40), (30, 6)], constant_values=1), level


def draw_rotation_padding(shape, level):
    matrix = cv2.getRotationMatrix2D((shape[1] / 2, shape[0] / 2), 20, 1)
    return 1 - cv2.warpAffine(np.ones(shape, np.float32), matrix, shape[::-1]), level


def draw_montage_gaps(shape, level):
    rows, columns = shape
    opacity = np.zeros(shape, np.float32)
    opacity[rows // 2 : rows // 2 + 6] = opacity[:, columns // 3 : columns // 3 + 14] = 1
    opacity[: rows // 4, columns * 3 // 4 :] = 1
    return opacity, level


def draw_grid_bar(shape, level):
    """A diagonal shadow with a blurred, slightly wavy edge."""
    rows, columns = np.indices(shape, np.float32)
    distance = 0.8 * columns + 0.6 * rows - 0.35 * min(shape) + 1.5 * np.sin(rows / 25)
    return 1 / (1 + np.exp((distance / 3).clip(-30, 30))), 0.02 + 0.96 * level


MARKS = {
    "caption": draw_caption,
    "side caption": partial(draw_caption, turns=3),
    "scale bar": draw_scale_bar,
    "boxed scale bar": partial(draw_scale_bar, boxed=True),
    "text": draw_overlay_text,
    "border": draw_border,
    "rotation padding": draw_rotation_padding,
    "montage gaps": draw_montage_gaps,
    "grid bar": draw_grid_bar,
}
ENCODINGS = ("uint8", "uint16", "float32", "jpeg")


def encode_image(image, encoding, opacity=0.0, intensity=0.0, noise=0.0):
    """Blend a layer into `image`. In 16 bits and float, the tissue spans a narrow range."""
    gain, offset, white = {"uint16": (8, 2000, 65535), "float32": (0.001, 0.4, 1)}.get(
        encoding, (1, 0, 255)
    )
    layer = intensity * white
    if noise:
        layer += np.random.default_rng(0).standard_normal(image.shape, np.float32) * noise * gain
    tissue = image * np.float32(gain) + offset
    blended = tissue * (1 - opacity) + np.clip(layer, 0, white) * opacity
    if encoding == "float32":
        return blended.astype(np.float32)
    if encoding != "jpeg":
        return blended.round().astype(encoding)
    data = cv2.imencode(".jpg", blended.round().astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 75])[1]
    return cv2.imdecode(data, cv2.IMREAD_GRAYSCALE)


def add_mark(image, name, level, encoding):
    """Return `image` with a black (`level` 0) or white (1) mark, and the mark's opacity."""
    opacity, intensity = MARKS[name](image.shape, level)
    return encode_image(image, encoding, opacity, intensity, 1.5 * (name == "grid bar")), opacity


def find_distant_pixels(opacity, distance):
    """Return the pixels more than `distance` pixels from the mark."""
    is_clear = (opacity < 0.02).astype(np.uint8)
    return cv2.distanceTransform(is_clear, cv2.DIST_L2, cv2.DIST_MASK_5) > distance
