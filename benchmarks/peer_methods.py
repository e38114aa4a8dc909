"""The peers of `peers.py`. It runs in their environment: python -m benchmarks.peer_methods DIR.

It reads DIR/large.tif and writes DIR/peers.json. Imports and file reads are not timed.
"""

import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from napari_convpaint import ConvpaintModel
from skimage.feature import multiscale_basic_features
from skimage.transform import downscale_local_mean, resize
from sklearn.ensemble import RandomForestClassifier

from benchmarks.common import LUCCHI, VNC, compute_pooled_iou, time_call

Segmenter = Callable[[np.ndarray], np.ndarray]
Trainer = Callable[[list[np.ndarray], list[np.ndarray]], Segmenter]

# Convpaint's features, and the factor by which it downsamples. vgg is its default.
CONVPAINT = (("vgg", 1), ("vgg", 4), ("vgg-m", 4), ("vgg-m", 8), ("vgg-l", 2))
FOREST_FACTORS = (1, 4)
# The peers are made for scribbles: whole slices would take them gigabytes and many minutes.
POINTS_PER_SLICE = 5000
# Of 0.1, 0.2 and 0.35, this fraction of points in objects gave the peers their best IoU on vnc.
OBJECT_FRACTION = 0.2
BACKGROUND, OBJECT = 1, 2
SLOW_MPX_S = 0.3


def main(directory: Path) -> None:
    large_image = tifffile.imread(directory / "large.tif", key=0)
    results = {name: _benchmark_peer(train, large_image) for name, train in _iter_peers()}
    (directory / "peers.json").write_text(json.dumps(results))


def _iter_peers() -> Iterator[tuple[str, Trainer]]:
    for features, factor in CONVPAINT:
        model = ConvpaintModel(features)
        model.set_params(image_downsample=factor, tile_annotations=False)
        model.get_feature_image(VNC.image(VNC.labelled[0])[:128, :128])  # Warms it up.
        name = "Convpaint, " + ("default features" if features == "vgg" else features)
        yield _format_name(name, factor), partial(_train_convpaint, model, factor)
    for factor in FOREST_FACTORS:
        yield (
            _format_name("Filters and forest (ilastik stand-in)", factor),
            partial(_train_forest, factor),
        )


def _format_name(name: str, factor: int) -> str:
    return name if factor == 1 else f"{name}, downsampled {factor}×"


def _benchmark_peer(train: Trainer, large_image: np.ndarray) -> dict[str, object]:
    """The fields of `peers.Result`. As for mitoshot, the speed is that of the lucchi model."""
    iou, training = {}, {}
    for protocol in (VNC, LUCCHI):
        images, masks = (
            list(map(read, protocol.labelled)) for read in (protocol.image, protocol.mask)
        )
        segment, training[protocol.name] = time_call(partial(train, images, masks))
        runs = [
            time_call(partial(segment, protocol.image(name))) for name in protocol.sample_slices
        ]
        iou[protocol.name] = compute_pooled_iou(
            (mask for mask, _ in runs), map(protocol.mask, protocol.sample_slices)
        )
    throughput = _compute_best_throughput(runs)
    if throughput >= SLOW_MPX_S:
        throughput = _compute_best_throughput(
            [time_call(partial(segment, large_image)) for _ in range(2)]
        )
    return {"iou": iou, "training_seconds": training, "throughput": throughput}


def _compute_best_throughput(runs: list[tuple[np.ndarray, float]]) -> float:
    return max(mask.size / seconds for mask, seconds in runs) / 1e6


def _sample_point_labels(mask: np.ndarray, factor: int) -> np.ndarray:
    """Labels at random points of the downsampled slice; 0 is unlabelled."""
    inside = downscale_local_mean(mask, factor) > 0.5
    rng, labels = np.random.default_rng(0), np.zeros(inside.shape, np.uint8)
    outside = rng.permutation(np.flatnonzero(~inside))
    object_point_count = round(OBJECT_FRACTION * POINTS_PER_SLICE)
    labels.flat[rng.permutation(np.flatnonzero(inside))[:object_point_count]] = OBJECT
    labels.flat[outside[: POINTS_PER_SLICE - object_point_count]] = BACKGROUND
    return labels


def _train_convpaint(model: ConvpaintModel, factor: int, images, masks) -> Segmenter:
    labels = [
        _sample_point_labels(mask, factor).repeat(factor, 0).repeat(factor, 1) for mask in masks
    ]
    model.train(images, labels)
    return lambda image: model.segment(image) == OBJECT


def _train_forest(factor: int, images, masks) -> Segmenter:
    """ilastik's recipe from scikit-image's parts: intensity, edges and texture at six scales."""

    def compute_features(image: np.ndarray) -> np.ndarray:
        downsampled = downscale_local_mean(image.astype(np.float32), factor)
        return multiscale_basic_features((downsampled - downsampled.mean()) / downsampled.std())

    labels = [_sample_point_labels(mask, factor) for mask in masks]
    rows = [
        compute_features(image)[points > 0] for image, points in zip(images, labels, strict=True)
    ]
    forest = RandomForestClassifier(n_jobs=-1, random_state=0)
    forest.fit(
        np.concatenate(rows), np.concatenate([points[points > 0] == OBJECT for points in labels])
    )

    def segment(image: np.ndarray) -> np.ndarray:
        pixel_features = compute_features(image)
        probability = forest.predict_proba(pixel_features.reshape(-1, pixel_features.shape[-1]))[
            :, 1
        ]
        return resize(probability.reshape(pixel_features.shape[:2]), image.shape, order=1) > 0.5

    return segment


if __name__ == "__main__":
    main(Path(sys.argv[1]))
