"""False stops and misses of the check for unlike images, on every real set.

Each model meets unlabelled images of its own set (ordinary, inverted and rescaled) and the other
sets. No pixel size is given. The scores do not say how bad the mask of a missed case would be.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path

import cv2
import numpy as np

import mitoshot
from benchmarks.common import print_table
from benchmarks.protocols import CONFIRMATION, TISSUES, Tissue
from mitoshot.blocks.runner import Runner, open_runner
from mitoshot.inference.job import Job

# The name of a kind of case, the cause that should stop it (None if none should), and its images.
type Case = tuple[str, str | None, np.ndarray | list[np.ndarray]]

_SLICE_COUNT = 4
_CROP_COUNTS = {256: 6, 512: 16}


def read_unlabelled(tissue: Tissue) -> list[np.ndarray]:
    names = tissue.scored
    indices = np.unique(np.linspace(0, len(names) - 1, _SLICE_COUNT).round().astype(int))
    images = [tissue.read("raw", names[index]) for index in indices]
    return [to_uint8(image * (255 / image.max())) for image in images]


def to_uint8(image: np.ndarray) -> np.ndarray:
    grey = image.mean(axis=2) if image.ndim == 3 else image
    return grey.round().clip(0, 255).astype(np.uint8)


def resize(image: np.ndarray, factor: float) -> np.ndarray:
    if factor < 1:
        return cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
    return cv2.resize(image[:1024, :1024], None, fx=factor, fy=factor)


def generate_crops(images: list[np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    """Tiles cover the last image, so they include its resin, nuclei and empty cytoplasm."""
    image = images[-1]
    for side, max_count in _CROP_COUNTS.items():
        starts = [np.linspace(0, n - side, round(n / side)).astype(int) for n in image.shape]
        corners = list(product(*starts))
        for index in np.random.default_rng(0).permutation(len(corners))[:max_count]:
            y, x = corners[index]
            yield f"crop of {side}", image[y : y + side, x : x + side]


def generate_cases(name: str) -> Iterator[Case]:
    tissue, random = TISSUES[name], np.random.default_rng(0)
    images = read_unlabelled(tissue)
    views = [("whole", images), *(("one slice", image) for image in images)]
    for view, pixels in (*views, *generate_crops(images)):
        yield view, None, pixels
        inverse = [~image for image in pixels] if isinstance(pixels, list) else ~pixels
        yield f"{view}, inverted", "contrast", inverse
    for change in (
        lambda image: cv2.GaussianBlur(image, (0, 0), 1.5),
        lambda image: image + random.normal(0, image.std() / 2, image.shape),
        lambda image: 255 * (image / 255) ** 1.6,
        lambda image: 255 * (image / 255) ** 0.6,
    ):
        yield "blur, noise or gamma", None, [to_uint8(change(image)) for image in images[-2:]]
    if not tissue.separate:
        stack = np.stack([tissue.read("raw", slice_name) for slice_name in tissue.scored[-8:]])
        yield "stack", None, stack
        yield "stack with an empty slice", None, np.insert(stack, 4, 0, axis=0)
        for inverted in (np.s_[4:5], np.s_[5:]):
            flipped = stack.copy()
            flipped[inverted] = ~flipped[inverted]
            yield "stack, partly inverted", "contrast", flipped
    for factor in (1 / 4, 1 / 2, 2, 4):
        yield f"resized by {factor:g}", "scale", [resize(image, factor) for image in images]
    for other in (*TISSUES.values(), CONFIRMATION["platelet 24"]):
        if other.name != name:
            yield "another set", "any", read_unlabelled(other)[-2:]


def find_cause(runner: Runner, images: np.ndarray | list, model: mitoshot.Model) -> str | None:
    """Return the cause that the error names, or None if the images are accepted."""
    job = Job.open(mitoshot.open_images(images), mitoshot.Segmenting())
    try:
        job.compute_statistics(runner, [model])
    except mitoshot.InputError as error:
        return str(error).split()[1]
    return None


def measure(models: Mapping[str, mitoshot.Model], output_directory: Path) -> None:
    """`models` maps a set's name, and perhaps a hyphen and a suffix, to a model of that set."""
    counts: dict[tuple[str, str | None], dict[str, Counter]] = defaultdict(dict)
    with open_runner(output_directory / "scratch", mitoshot.Compute(threads=1)) as runner:
        for title, model in models.items():
            for kind, expected, images in generate_cases(title.split("-")[0]):
                cause = find_cause(runner, images, model)
                counter = counts[kind, expected].setdefault(title, Counter())
                is_misnamed = cause is not None and expected not in (None, "any", cause)
                counter.update(total=1, stopped=int(cause is not None), misnamed=int(is_misnamed))

    def format_counts(counter: Counter | None) -> str:
        if counter is None:
            return ""
        note = f" ({counter['misnamed']} for another cause)" if counter["misnamed"] else ""
        return f"{counter['stopped']} of {counter['total']}{note}"

    for title, is_ordinary in (("False stops", True), ("Stops of unlike images", False)):
        rows = [
            [kind, *(format_counts(by_model.get(name)) for name in models)]
            for (kind, expected), by_model in counts.items()
            if (expected is None) == is_ordinary
        ]
        print_table(title, ["Images", *models], rows)


def run(output_directory: Path) -> None:
    training, compute = mitoshot.Training(), mitoshot.Compute()
    models = {name: tissue.train(training, compute) for name, tissue in TISSUES.items()}
    measure(models, output_directory)
