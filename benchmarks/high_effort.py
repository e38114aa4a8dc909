"""`--effort high` on the protocols and on other pairs, and what it costs. It takes hours."""

from dataclasses import replace
from math import prod
from pathlib import Path

from benchmarks.accuracy import DENSE, OTHER_PAIRS, describe_models, score_cases
from benchmarks.common import LARGE, LUCCHI, VNC, print_table, time_command, write_large_stack
from benchmarks.protocols import TISSUES
from benchmarks.tissues import SEEDS, score_protocols


def run(directory: Path) -> None:
    protocols = (VNC, LUCCHI)
    models = score_cases([("--effort high", protocol, "high", DENSE) for protocol in protocols])
    describe_models(list(zip(protocols, models, strict=True)))
    model = directory / "high.mitoshot"
    models[1][0].save(model)
    _time_segmenting(directory, model)
    pairs = [replace(protocol, labelled=OTHER_PAIRS[protocol]) for protocol in protocols]
    score_cases([("--effort high, another pair", protocol, "high", DENSE) for protocol in pairs])
    _time_training(directory)
    score_protocols(list(TISSUES), SEEDS, "high")


def _time_segmenting(directory: Path, model: Path) -> None:
    stack, rows = write_large_stack(directory / "large.tif"), []
    line = ["segment", stack, "--model", model, "-o", directory / "mask.tif", "--overwrite"]
    for options in ([], ["--memory", "500MiB"]):
        seconds, peak = time_command(*line, *options)
        rate = prod(LARGE) / seconds / 1e6
        rows.append([" ".join(options), f"{seconds:.1f}", f"{rate:.0f}", f"{peak:.0f}"])
    header = ["Options", "Seconds", "Mpx/s", "Peak (MiB)"]
    print_table("The whole segment command, on the large stack", header, rows)


def _time_training(directory: Path) -> None:
    labels, model = VNC.copy_labels(directory / "labels"), directory / "vnc.mitoshot"
    cost = time_command("train", VNC.raw, "--labels", labels, "-o", model, "--effort", "high")
    print_table(
        "The whole train command, on vnc", ["Seconds", "Peak (MiB)"], [[f"{n:.0f}" for n in cost]]
    )
