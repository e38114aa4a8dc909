"""Training the trees with XGBoost.

On macOS, XGBoost and torch bring two OpenMP runtimes that crash in one process. There this
module runs as a subprocess, and the caller never imports XGBoost.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.errors import ModelError
from mitoshot.core.progress import report_progress
from mitoshot.models.paper.settings import PaperSettings

USE_SUBPROCESS = sys.platform == "darwin"
_PROGRESS_TITLE = "Training trees"
# The bin edges are quantiles, estimated from about this many pixels.
_QUANTILE_ROW_COUNT = 8000


def train_trees(
    features: Array, targets: Array, settings: PaperSettings, *, seed: int, threads: int
) -> bytes:
    """Train on a (pixel, feature) matrix; return the trees in XGBoost's JSON format."""
    parameters = {
        "objective": "binary:logistic",
        "tree_method": "hist",
        "max_bin": settings.bins,
        "max_depth": settings.depth,
        "eta": settings.rate,
        "subsample": settings.subsample,
        "colsample_bytree": settings.colsample,
        "gamma": settings.gamma,
        "min_child_weight": settings.min_child_weight,
        "seed": seed,
        "nthread": threads,
    }
    if USE_SUBPROCESS:
        return _train_in_subprocess(features, targets, parameters, settings.trees)
    return _train_in_process(
        features,
        targets,
        parameters,
        settings.trees,
        lambda done: report_progress(_PROGRESS_TITLE, done, settings.trees),
    )


def _train_in_process(
    features: Array,
    targets: Array,
    parameters: dict[str, Any],
    tree_count: int,
    on_progress: Callable[[int], None],
) -> bytes:
    import xgboost

    options = {name: parameters[name] for name in ("max_bin", "nthread")}
    quantile_rows = np.ascontiguousarray(features[:: max(len(features) // _QUANTILE_ROW_COUNT, 1)])
    bin_edges = xgboost.QuantileDMatrix(quantile_rows, **options)
    data = xgboost.QuantileDMatrix(features, targets, ref=bin_edges, **options)
    booster = xgboost.Booster(parameters, [data])
    for iteration in range(tree_count):
        booster.update(data, iteration)
        on_progress(iteration + 1)
    return bytes(booster.save_raw("json"))


def _train_in_subprocess(
    features: Array, targets: Array, parameters: dict[str, Any], tree_count: int
) -> bytes:
    # Unlike multiprocessing's spawn, this does not import the user's script, and torch with it.
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        np.savez(directory / "pixels.npz", features=features, targets=targets)
        command = [
            sys.executable,
            "-P",
            "-m",
            __name__,
            name,
            json.dumps(parameters),
            str(tree_count),
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
            try:
                for done, _ in enumerate(child.stdout or (), 1):
                    report_progress(_PROGRESS_TITLE, done, tree_count)
            except BaseException:
                child.kill()
                raise
        if child.returncode:
            raise ModelError(
                f"XGBoost stopped with status {child.returncode}. On macOS it needs OpenMP "
                "(brew install libomp); if memory ran out, lower --paper.pixels."
            )
        return (directory / "trees.json").read_bytes()


def _run_subprocess(directory: Path, parameters: dict[str, Any], tree_count: int) -> None:
    with np.load(directory / "pixels.npz") as pixels:
        features, targets = pixels["features"], pixels["targets"]
    trees_json = _train_in_process(
        features, targets, parameters, tree_count, lambda done: print(done, flush=True)
    )
    (directory / "trees.json").write_bytes(trees_json)


if __name__ == "__main__":
    _run_subprocess(Path(sys.argv[1]), json.loads(sys.argv[2]), int(sys.argv[3]))
