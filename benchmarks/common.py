"""The labelled sets, their protocols, and how results are timed and printed."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from PIL import Image

LARGE = (100, 1728, 2022)
DATA = Path(os.environ.get("MITOSHOT_DATA", Path(__file__).parents[2] / "shared" / "data"))


@dataclass(frozen=True)
class Protocol:
    """Which slices are labelled, and which four stand for the set when a method is slow."""

    name: str
    labelled: tuple[str, ...]
    sample_slices: tuple[str, ...] = ()
    structure: str = "mito"

    @property
    def raw(self) -> Path:
        return DATA / self.name / "raw"

    @property
    def truth(self) -> Path:
        return DATA / self.name / self.structure

    @property
    def names(self) -> list[str]:
        return sorted(path.stem for path in self.raw.iterdir())

    @property
    def scored(self) -> list[str]:
        return [name for name in self.names if name not in self.labelled]

    def image(self, name: str) -> np.ndarray:
        return np.asarray(Image.open(next(self.raw.glob(f"{name}.*"))))

    def mask(self, name: str) -> np.ndarray:
        return np.asarray(Image.open(self.truth / f"{name}.png")) > 0

    def copy_labels(self, directory: Path) -> Path:
        """A labels directory that holds the labelled slices and nothing else."""
        directory.mkdir(parents=True, exist_ok=True)
        for name in self.labelled:
            shutil.copyfile(self.truth / f"{name}.png", directory / f"{name}.png")
        return directory

    def iou(self, masks: Sequence[np.ndarray], names: Sequence[str]) -> float:
        """Foreground IoU pooled over `names`, given a mask for every slice of the set."""
        assert not set(names) & set(self.labelled), "a labelled slice is never scored"
        return compute_pooled_iou(
            [masks[self.names.index(n)] for n in names], map(self.mask, names)
        )


VNC = Protocol("vnc", ("00", "19"), ("03", "07", "12", "16"))
LUCCHI = Protocol("lucchi", ("0000", "0099"), ("0013", "0037", "0062", "0086"))
HELA = Protocol("hela", ("z0030", "z0116"))


def compute_pooled_iou(masks, truths) -> float:
    shared = either = 0
    for mask, truth in zip(masks, truths, strict=True):
        shared += np.count_nonzero((mask > 0) & truth)
        either += np.count_nonzero((mask > 0) | truth)
    return shared / either


def time_call[T](function: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start


def run_in_parallel[T](function: Callable[..., T], jobs: Sequence[tuple]) -> list[T]:
    """Run one-thread jobs in two processes. A model does not depend on the number of threads."""
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        return list(pool.map(function, *zip(*jobs, strict=True)))


# A child's peak memory starts at its parent's, so a small process of its own starts the command.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def time_command(*arguments: object) -> tuple[float, float]:
    """Run `mitoshot` as a user would; return its seconds and peak memory in MiB."""
    line = [sys.executable, "-c", _LAUNCHER, sys.executable, "-m", "mitoshot", *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds, peak = map(float, done.stdout.split())
    return seconds, peak / (2**20 if sys.platform == "darwin" else 2**10)


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a Markdown table."""
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def write_large_stack(
    path: Path, shape: tuple[int, int, int] = LARGE, *, truth: bool = False
) -> Path:
    """An uncompressed TIFF of lucchi or its truth, mirrored out to `shape` along every axis."""
    import tifffile

    images = [
        np.uint8(255) * LUCCHI.mask(name) if truth else LUCCHI.image(name) for name in LUCCHI.names
    ]
    order = np.pad(np.arange(len(images)), (0, shape[0]), "symmetric")[: shape[0]]
    margins = [(0, requested - n) for requested, n in zip(shape[1:], images[0].shape, strict=True)]
    slices = (np.pad(images[z], margins, "symmetric") for z in order)
    tifffile.imwrite(
        path, slices, shape=shape, dtype=np.uint8, bigtiff=True, metadata={"axes": "ZYX"}
    )
    return path
