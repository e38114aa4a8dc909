"""Both methods against the paper's reference implementation. It takes about twenty minutes."""

from functools import partial
from math import prod
from pathlib import Path

import numpy as np
import tifffile

from benchmarks import paper_agreement, plain_paper
from benchmarks.common import (
    LARGE,
    LUCCHI,
    VNC,
    Protocol,
    compute_pooled_iou,
    print_table,
    time_call,
    time_command,
    write_large_stack,
)

HEADER = ["Set", "Method", "IoU, four slices", "IoU, all", "Training (s)", "Peak (MiB)"]


def run(directory: Path) -> None:
    images, masks = (list(map(read, VNC.labelled)) for read in (VNC.image, VNC.mask))
    plain_model, plain_seconds = time_call(lambda: plain_paper.train(images, masks))
    plain_masks = [plain_paper.segment(plain_model, VNC.image(name)) for name in VNC.sample_slices]
    plain_iou = compute_pooled_iou(plain_masks, map(VNC.mask, VNC.sample_slices))
    rows = [["vnc", "plain paper", f"{plain_iou:.3f}", "", f"{plain_seconds:.0f}", ""]]

    variants = {"default": [], "default, float32": ["--precision", "float32"]}
    variants["--method paper"] = ["--method", "paper"]
    training_seconds = {}
    for protocol in (VNC, LUCCHI):
        for name, options in variants.items():
            row, training_seconds[protocol, name] = _train_and_score(
                directory, protocol, name, options
            )
            rows.append(row)
    print_table("Accuracy and training, as whole commands", HEADER, rows)
    print_table(
        "Training on vnc, against the plain version",
        ["Method", "Times faster"],
        [[name, f"{plain_seconds / training_seconds[VNC, name]:.1f}"] for name in variants],
    )

    _time_segmenting(directory, plain_model)
    paper_agreement.report_agreement(plain_model, VNC)


def _time_segmenting(directory: Path, plain_model) -> None:
    """The runs are interleaved, so that changes in the machine's speed affect all equally."""
    large_stack, mask = write_large_stack(directory / "large.tif", LARGE), directory / "m.tif"
    vnc_shape = (len(VNC.names), *VNC.image(VNC.sample_slices[0]).shape)
    cases = [
        ("default", LUCCHI, large_stack, LARGE, []),
        ("default, float32", LUCCHI, large_stack, LARGE, ["--precision", "float32"]),
        ("default", VNC, VNC.raw, vnc_shape, []),
        ("--method paper", VNC, VNC.raw, vnc_shape, []),
    ]
    seconds, timings = [], []
    for image in map(VNC.image, VNC.sample_slices):
        seconds.append(time_call(partial(plain_paper.segment, plain_model, image))[1])
        timings.append([])
        for name, protocol, stack, _, options in cases:
            arguments = [
                "--model",
                _get_model_path(directory, protocol, name),
                "-o",
                mask,
                *options,
            ]
            timings[-1].append(time_command("segment", stack, *arguments, "--overwrite"))
    plain_throughput = prod(vnc_shape[1:]) / min(seconds) / 1e6
    rows = [
        ["plain paper", "one vnc slice", f"{min(seconds):.1f}", f"{plain_throughput:.3f}", "1", ""]
    ]
    for (name, _, _, shape, _), (elapsed, peak) in zip(
        cases, np.median(timings, axis=0), strict=True
    ):
        throughput, size = prod(shape) / elapsed / 1e6, " × ".join(map(str, shape))
        rows.append(
            [
                name,
                size,
                f"{elapsed:.2f}",
                f"{throughput:.2f}",
                f"{throughput / plain_throughput:,.1f}",
                f"{peak:.0f}",
            ]
        )
    header = ["Method", "Input", "Seconds", "Mpx/s", "Times the plain version", "Peak (MiB)"]
    print_table("The whole segment command", header, rows)


def _get_model_path(directory: Path, protocol: Protocol, name: str) -> Path:
    return directory / f"{protocol.name} {name}.mitoshot"


def _train_and_score(directory: Path, protocol: Protocol, name: str, options: list[str]):
    labels, model = (
        protocol.copy_labels(directory / protocol.name),
        _get_model_path(directory, protocol, name),
    )
    seconds, peak = time_command("train", protocol.raw, "--labels", labels, "-o", model, *options)
    precision = options if "--precision" in options else []
    mask = directory / "mask.tif"
    time_command("segment", protocol.raw, "--model", model, "-o", mask, "--overwrite", *precision)
    masks = tifffile.imread(mask)
    scores = (
        f"{protocol.iou(masks, names):.3f}" for names in (protocol.sample_slices, protocol.scored)
    )
    return [protocol.name, name, *scores, f"{seconds:.0f}", f"{peak:.0f}"], seconds
