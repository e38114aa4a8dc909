"""mitoshot beside Convpaint and a stand-in for ilastik, on the same labels. About eight minutes.

The first run installs the peers (about 7 GB) in the user's cache directory, as mitoshot-peers.
"""

import json
import os
import subprocess
import sys
import venv
from math import prod
from pathlib import Path
from statistics import median
from typing import NamedTuple

import pooch
import tifffile
from matplotlib.figure import Figure

from benchmarks.common import LARGE, LUCCHI, VNC, print_table, time_command, write_large_stack
from mitoshot.models.weights import VGG16, load_weights

SETS = (VNC, LUCCHI)
DEFAULT = "mitoshot"
EFFORTS = {DEFAULT: "normal", "mitoshot --effort low": "low"}
CACHE = Path(pooch.os_cache("mitoshot-peers"))
REQUIREMENTS = Path(__file__).with_name("peer_requirements.txt")
# For each linear layer of VGG-16: timm's name, and torchvision's.
CLASSIFIER = {
    "pre_logits.fc1": "classifier.0",
    "pre_logits.fc2": "classifier.3",
    "head.fc": "classifier.6",
}
COLOURS = {"mitoshot": "C3", "Convpaint": "C0", "Filters": "C2"}
MARKERS = "osD^vP"
CONDITIONS = """
All learn from the same two slices of each set, and are scored on its four. "Filters and forest"
is scikit-image's filter bank with a random forest, a stand-in for ilastik. The peers get labels
at scattered points and all cores. Their times leave out imports, loading weights and files; their
speed is the best on one large slice, or on a scored one if they are slow. mitoshot's times are of
whole commands, and its speed is the median of five on the large stack. It also uses the
unlabelled slices, in training and as context."""


class Result(NamedTuple):
    """The IoU and the seconds of training for each set, and megapixels segmented per second."""

    iou: dict[str, float]
    training_seconds: dict[str, float]
    throughput: float


def run(directory: Path) -> None:
    python = _install_peers()
    large_stack = write_large_stack(directory / "large.tif", LARGE)
    results = {
        name: _run_mitoshot(directory, effort, large_stack) for name, effort in EFFORTS.items()
    }
    results |= _run_peers(python, directory)
    set_names = [protocol.name for protocol in SETS]
    header = ["Method", *(f"IoU, {name}" for name in set_names)]
    header += [f"Training (s), {' and '.join(set_names)}", "Mpx/s", "mitoshot is faster by"]
    rows = [
        [
            name,
            *(f"{result.iou[key]:.3f}" for key in set_names),
            ", ".join(f"{result.training_seconds[key]:.1f}" for key in set_names),
            f"{result.throughput:.3g}",
            "" if name in EFFORTS else f"{results[DEFAULT].throughput / result.throughput:,.1f}×",
        ]
        for name, result in results.items()
    ]
    print_table("Against the peers", header, rows)
    print(CONDITIONS)
    _plot_results(results).savefig(directory / "peers.png")


def _install_peers() -> Path:
    """The Python of the peers' environment, which is recreated if the requirements changed."""
    environment, requirements = CACHE / "env", REQUIREMENTS.read_text()
    python = environment / ("Scripts" if os.name == "nt" else "bin") / "python"
    installed_requirements = environment / REQUIREMENTS.name
    if not installed_requirements.exists() or installed_requirements.read_text() != requirements:
        print(f"Installing the peers in {environment}; this happens once.", file=sys.stderr)
        venv.create(environment, clear=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", REQUIREMENTS], check=True)
        installed_requirements.write_text(requirements)
    checkpoint = CACHE / ".cache/torch/hub/checkpoints/vgg16-397923af.pth"
    if not checkpoint.exists():
        _write_torchvision_vgg(checkpoint)
    return python


def _write_torchvision_vgg(path: Path) -> None:
    """timm publishes torchvision's own weights, but keeps two linear layers as convolutions."""
    import torch

    state = {}
    for name, array in load_weights(VGG16, None, ("features", *CLASSIFIER)).items():
        layer, part = name.rsplit(".", 1)
        if layer in CLASSIFIER and part == "weight":
            array = array.reshape(len(array), -1)
        state[f"{CLASSIFIER.get(layer, layer)}.{part}"] = torch.from_numpy(array)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(".partial")
    torch.save(state, temporary_path)
    temporary_path.replace(path)


def _run_peers(python: Path, directory: Path) -> dict[str, Result]:
    # Convpaint looks for torch's hub cache under the home directory, whatever TORCH_HOME says.
    home = dict.fromkeys(("HOME", "USERPROFILE"), str(CACHE))
    process = subprocess.run(
        [python, "-m", "benchmarks.peer_methods", directory],
        env=os.environ | home | {"PYTHONPATH": str(Path(__file__).parents[1])},
        capture_output=True,
        text=True,
        check=False,
    )
    if process.returncode:
        raise RuntimeError(process.stderr)
    peer_results = json.loads((directory / "peers.json").read_text())
    return {name: Result(**fields) for name, fields in peer_results.items()}


def _run_mitoshot(directory: Path, effort: str, large_stack: Path) -> Result:
    iou, training_seconds = {}, {}
    model, mask = directory / f"{effort}.mitoshot", directory / "mask.tif"

    def segment(images: Path) -> float:
        return time_command("segment", images, "--model", model, "-o", mask, "--overwrite")[0]

    for protocol in SETS:
        labels = protocol.copy_labels(directory / protocol.name)
        options = ["--labels", labels, "--effort", effort, "-o", model, "--overwrite"]
        training_seconds[protocol.name], _ = time_command("train", protocol.raw, *options)
        segment(protocol.raw)
        iou[protocol.name] = protocol.iou(tifffile.imread(mask), protocol.sample_slices)
    # The last model is lucchi's, of which the large stack is made.
    return Result(
        iou, training_seconds, prod(LARGE) / median(segment(large_stack) for _ in range(5)) / 1e6
    )


def _plot_results(results: dict[str, Result]) -> Figure:
    figure = Figure(figsize=(9, 5.2), dpi=110, layout="constrained")
    panels = figure.subplots(1, len(SETS), sharex=True, sharey=True)
    for axes, protocol in zip(panels, SETS, strict=True):
        for family, colour in COLOURS.items():
            names = [name for name in results if name.startswith(family)]
            for name, marker in zip(names, MARKERS, strict=False):
                result = results[name]
                seconds = (
                    result.training_seconds[protocol.name] + prod(LARGE) / 1e6 / result.throughput
                )
                axes.plot(
                    seconds, result.iou[protocol.name], marker, color=colour, ms=8, label=name
                )
        axes.set(title=protocol.name, xscale="log", ylim=(0, 1))
        axes.set_xlabel(f"Seconds to train, and segment {' × '.join(map(str, LARGE))}")
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.xaxis.set_minor_formatter("")
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("IoU on four unlabelled slices")
    legend = panels[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=2, frameon=False)
    return figure
