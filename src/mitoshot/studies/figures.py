"""Plotting functions that several studies share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mitoshot.core.arrays import Array
from mitoshot.studies.context import Row

SCORE_TITLES = {"accuracy": "Accuracy", "precision": "Precision", "f1": "F1", "iou": "IoU"}
# As in the paper's Figure 5.
PREDICTION_COLOR, TRUTH_COLOR = "yellow", "cyan"


def create_figure(count: int, *, width: float = 4.8, height: float = 3.8) -> tuple[Figure, Any]:
    """A figure with a row of `count` axes, each of this size in inches."""
    figure = Figure(figsize=(count * width, height), dpi=130, layout="constrained")
    return figure, figure.subplots(1, count, squeeze=False)[0]


def get_column(rows: Sequence[Row], name: str) -> Array:
    return np.array([row[name] for row in rows])


def draw_image(axes: Axes, title: str, image: Array) -> None:
    finite = image[np.isfinite(image)]
    low, high = (0, 1) if image.dtype == bool else np.percentile(finite, (0.1, 99.9))
    axes.imshow(image, cmap="gray", vmin=low, vmax=high, interpolation="nearest")
    axes.set_title(title, parse_math=False)
    axes.set(xticks=[], yticks=[])


def draw_outline(axes: Axes, mask: Array, color: str) -> None:
    if mask.any() and not mask.all():
        axes.contour(mask, levels=[0.5], colors=color, linewidths=1.2)
