"""Non-tissue pixels: false detections on real images, and masks of marked against clean images."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import cv2
import numpy as np

import mitoshot
from benchmarks.common import DATA, LUCCHI, VNC, Protocol, compute_pooled_iou, print_table
from mitoshot.imaging.non_tissue import find_non_tissue
from tests.imaging.marks import ENCODINGS, MARKS, add_mark, encode_image, find_distant_pixels

_CROP_SIDE = 384
# Masks are compared beyond this distance from the mark, in pixels.
_MARK_DISTANCE = 32
_VARIANTS = ("original", "inverted", "JPEG", "2% saturated", "crops")


def run(output_directory: Path) -> None:
    measure_false_detections()
    for protocol in (LUCCHI, VNC):
        labels = protocol.copy_labels(output_directory / protocol.raw.parent.name)
        measure_agreement(protocol, mitoshot.train(protocol.raw, labels))


def measure_false_detections() -> None:
    rows = []
    for directory in sorted(DATA.glob("*/raw")):
        results: dict[str, list[bool]] = {name: [] for name in _VARIANTS}
        for path in sorted(directory.iterdir()):
            for name, image in _generate_variants(cv2.imread(str(path), cv2.IMREAD_UNCHANGED)):
                results[name].append(find_non_tissue(image) is not None)
        rows.append([directory.parent.name, *(f"{sum(r)} of {len(r)}" for r in results.values())])
    print_table("Unmarked images in which a mark is found", ["Set", *_VARIANTS], rows)


def measure_agreement(protocol: Protocol, model: mitoshot.Model) -> None:
    image = protocol.image(protocol.sample_slices[1])

    def segment(pixels: np.ndarray) -> np.ndarray:
        options = mitoshot.Segmenting(invert=False)
        return mitoshot.segment(pixels, model, segmenting=options).mask.reshape(image.shape) > 0

    clean_masks = {encoding: segment(encode_image(image, encoding)) for encoding in ENCODINGS}
    rows = []
    for name, level in product(MARKS, (0, 1)):
        scores = []
        for encoding, expected in clean_masks.items():
            marked, opacity = add_mark(image, name, level, encoding)
            is_distant = find_distant_pixels(opacity, _MARK_DISTANCE)
            scores.append(compute_pooled_iou([segment(marked)[is_distant]], [expected[is_distant]]))
        rows.append([f"{('dark', 'bright')[level]} {name}", *(f"{iou:.3f}" for iou in scores)])
    title = f"{protocol.raw.parent.name}: IoU with the clean image's mask, away from the mark"
    print_table(title, ["Mark", *ENCODINGS], rows)


def _generate_variants(image: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    low, high = np.percentile(image[::3, ::3], [2, 98]).astype(image.dtype)
    eight_bit = cv2.normalize(image, image.copy(), 0, 255, cv2.NORM_MINMAX).astype(np.uint8)
    yield "original", image
    yield "inverted", ~image
    yield "JPEG", encode_image(eight_bit, "jpeg")
    yield "2% saturated", image.clip(low, high)
    for top, left in product(*(range(0, n - _CROP_SIDE + 1, _CROP_SIDE) for n in image.shape)):
        yield "crops", image[top : top + _CROP_SIDE, left : left + _CROP_SIDE]
