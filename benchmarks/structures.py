"""Nuclei and cells, and their effect on mitochondria on hela. About eight minutes."""

from pathlib import Path

import numpy as np
from skimage.draw import polygon2mask

import mitoshot
from benchmarks.common import HELA, Protocol, compute_pooled_iou, print_table
from mitoshot import LabelOptions, Segmenting, Training
from mitoshot.samples.synthetic import generate

HELA_SCORED = ("z0060", "z0150")
# Rough, model-labelled outlines of hela's central cell and its nucleus: x, y, x, y, ... in units
# of 20 pixels. They were drawn from the two training images alone.
OUTLINES = {
    "cell": {
        "z0030": "49 13 62 15 71 21 75 32 80 45 81 57 77 68 69 77 60 81 44 82 32 77 27 67 21 56 "
        "20 44 24 29 32 22 40 16",
        "z0116": "43 16 50 16 59 23 68 23 74 28 74 38 78 49 74 58 70 68 66 76 58 80 42 80 34 73 "
        "28 65 24 52 24 41 31 31 38 23",
    },
    "nucleus": {
        "z0030": "56 23 63 28 70 34 75 45 72 55 73 63 69 70 58 72 42 72 35 64 32 53 38 42 "
        "41 34 49 28",
        "z0116": "52 30 63 31 66 40 66 50 66 60 60 63 54 62 56 72 52 74 42 71 36 62 34 50 "
        "37 39 44 33",
    },
}


def run(directory: Path) -> None:
    sample = generate()
    rows = []
    for structure, truth in (("nucleus", sample.nucleus), ("cell", sample.cells)):
        labels = {z: truth[z] for z in (0, len(truth) - 1)}
        model = mitoshot.train(sample.image, labels, training=Training(structure=structure))
        mask = mitoshot.segment(sample.image, model).mask
        rows.append(
            [
                "generated",
                structure,
                "finetune",
                f"{compute_pooled_iou(mask[1:-1], truth[1:-1] > 0):.3f}",
            ]
        )
    for method in ("finetune", "paper"):
        for name in ("24", "50"):
            protocol = Protocol("platelet", (name,), structure="cell")
            training = Training(method=method, structure="cell")
            model = mitoshot.train(
                protocol.raw, protocol.copy_labels(directory / name), training=training
            )
            score = protocol.iou(mitoshot.segment(protocol.raw, model).mask, protocol.scored)
            rows.append([f"platelet, labelled {name}", "cell", method, f"{score:.3f}"])
    print_table("Large structures", ["Set", "Structure", "Method", "IoU"], rows)
    report_hela(directory)


def report_hela(directory: Path) -> None:
    structure_masks = {
        structure: {name: _rasterize_polygon(text) for name, text in outlines.items()}
        for structure, outlines in OUTLINES.items()
    }
    cases = {
        "without outlines (--region all)": {"labelling": LabelOptions(region="all")},
        "with outlines of the cell and nucleus": {
            "cell_labels": structure_masks["cell"],
            "nucleus_labels": structure_masks["nucleus"],
            "segmenting": Segmenting(cell="central"),
        },
    }
    truth = {name: HELA.mask(name) for name in HELA_SCORED}
    rows = []
    for index, (name, options) in enumerate(cases.items()):
        labels = HELA.copy_labels(directory / "labels")
        result = mitoshot.run(HELA.raw, labels, directory / f"hela{index}", **options)
        mask, objects = (mitoshot.evaluate(path, truth) for path in (result.mask, result.objects))
        scores = (mask.iou, mask.precision, mask.recall, objects.object_f1, mask.object_f1)
        rows.append([name, *(f"{score:.3f}" for score in scores)])
    header = ["Run", "IoU", "Precision", "Recall", "Object F1", "The same, connected components"]
    print_table("Mitochondria of hela", header, rows)


def _rasterize_polygon(vertices: str) -> np.ndarray:
    points = np.array(vertices.split(), int).reshape(-1, 2)[:, ::-1] * 20
    return polygon2mask((2000, 2000), points)
