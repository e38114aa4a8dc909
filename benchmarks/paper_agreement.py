"""How closely `--method paper` agrees with the reference implementation in `plain_paper`."""

import json

import numpy as np

from benchmarks import plain_paper
from benchmarks.common import Protocol, compute_pooled_iou, print_table
from benchmarks.plain_paper import PlainModel
from mitoshot.blocks.resources import get_thread_count
from mitoshot.core.geometry import Geometry
from mitoshot.core.options import Compute, Precision
from mitoshot.imaging.intensity import SliceStats
from mitoshot.models.method import TrainingResult
from mitoshot.models.paper.graphs import Calibration
from mitoshot.models.paper.grey import GreyRange
from mitoshot.models.paper.inference import load_predictor
from mitoshot.models.paper.layers import load_pretrained
from mitoshot.models.paper.linear import LinearModel
from mitoshot.models.paper.selection import compute_objective, fit_l1
from mitoshot.models.paper.serialization import PaperModel
from mitoshot.models.paper.settings import PaperSettings
from mitoshot.postprocessing.output_grid import FOREGROUND_LEVEL


def convert_plain_model(plain: PlainModel) -> TrainingResult:
    """A mitoshot model with the reference's trees, their thresholds unstandardized."""
    model = json.loads(plain.trees.get_booster().save_raw("json"))
    mean, deviation = (
        plain.scaler.mean_[plain.selected_features],
        plain.scaler.scale_[plain.selected_features],
    )
    for tree in model["learner"]["gradient_booster"]["model"]["trees"]:
        values, columns = np.array(tree["split_conditions"]), tree["split_indices"]
        raw = values * deviation[columns] + mean[columns]
        tree["split_conditions"] = np.where(
            np.array(tree["left_children"]) < 0, values, raw
        ).tolist()
    return PaperModel(
        PaperSettings(blocks=plain.blocks),
        GreyRange(eight_bit=True),
        load_pretrained(plain.blocks, None),
        Calibration.from_features(plain.scaler.inverse_transform(plain.matrix), plain.blocks),
        LinearModel(plain.coefficients, plain.intercept),
        json.dumps(model).encode(),
    ).serialize(1)


def predict_masks(
    training_result: TrainingResult, images: list[np.ndarray], precision: Precision
) -> list[np.ndarray]:
    """Masks before any clean-up, of uint8 images whose sides are multiples of 16."""
    geometry = Geometry.at((1, 1), 1, training_result.network.geometry.receptive_radius)
    predictor = load_predictor(training_result, geometry, Compute(precision=precision))
    stats = [SliceStats(mean=128, std=1, low=0, high=255, digest=0)]
    return [predictor.predict([image[None]], stats)[0, 0] >= FOREGROUND_LEVEL for image in images]


def report_agreement(plain: PlainModel, protocol: Protocol) -> None:
    reference = LinearModel(plain.coefficients, plain.intercept)
    linear = fit_l1(plain.matrix, plain.targets, c=plain.c, threads=get_thread_count(Compute()))
    values = [
        compute_objective(model, plain.matrix, plain.targets, plain.c)
        for model in (reference, linear)
    ]

    training_result = convert_plain_model(plain)
    images, truths = (
        list(map(read, protocol.sample_slices)) for read in (protocol.image, protocol.mask)
    )
    # The block of the first scored slice that has the most foreground.
    side, (height, width) = plain.side, images[0].shape
    windows = [
        np.s_[top : top + side, left : left + side]
        for top in range(0, height - side + 1, side)
        for left in range(0, width - side + 1, side)
    ]
    block = images[0][max(windows, key=lambda window: truths[0][window].sum())]
    is_equal = predict_masks(training_result, [block], "float32")[0] == plain_paper.segment(
        plain, block
    )
    float32_iou, int8_iou = (
        compute_pooled_iou(predict_masks(training_result, images, precision), truths)
        for precision in ("float32", "auto")
    )
    print_table(
        f"--method paper against the plain version, on {protocol.name}",
        ["Measure", "Plain", "Ours", "Target"],
        [
            [
                "L1 objective on the same matrix",
                *(f"{value:.2f}" for value in values),
                "at most 1% higher",
            ],
            [
                f"Features kept of {len(plain.coefficients)}",
                len(reference.selected_features),
                len(linear.selected_features),
                "",
            ],
            [f"Pixels alike, same trees, {side} × {side}", "", f"{is_equal.mean():.3%}", "99.9%"],
            ["IoU with the same trees, float32", "", f"{float32_iou:.4f}", ""],
            ["IoU with the same trees, int8", "", f"{int8_iou:.4f}", ""],
            ["Change from reduced precision", "", f"{int8_iou - float32_iou:+.4f}", "under 0.005"],
        ],
    )
