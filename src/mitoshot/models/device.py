"""Device selection. A machine with no GPU finds that out without importing torch."""

import platform
import re
import shutil
import sys
from functools import cache
from pathlib import Path

from mitoshot.core.errors import InputError
from mitoshot.core.progress import log

_GPU_NODES = (Path("/dev/nvidiactl"), Path("/dev/kfd"))
# Two cores segment this many working pixels in the few seconds that torch needs to start a GPU.
_MIN_GPU_PIXELS = 100_000_000


def choose_inference_device(working_pixels: float, requested: str) -> str:
    """Return the `--device` for a job of `working_pixels`."""
    return "cpu" if requested == "auto" and working_pixels < _MIN_GPU_PIXELS else requested


def choose_device(requested: str) -> str:
    """Resolve `--device` to cpu, or to an mps, cuda or cuda:N that can run the network."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", requested):
        raise InputError(f"--device must be auto, cpu, cuda, cuda:N or mps, not {requested}.")
    if requested == "cpu" or (requested == "auto" and not _may_have_gpu()):
        return "cpu"
    available = _list_gpus()
    if requested == "auto" and not available:
        return "cpu"
    device = available[0] if requested == "auto" else requested
    if device not in available:
        raise InputError(f"torch finds no device {device}. Use --device cpu.")
    failure = _find_failure(device)
    if failure is None:
        return device
    problem = f"The GPU ({device}) cannot run the network: {failure}."
    if requested != "auto":
        raise InputError(f"{problem} Use --device cpu.")
    log.info(f"{problem} Using the CPU instead.")
    return "cpu"


def _may_have_gpu() -> bool:
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    return bool(shutil.which("nvidia-smi")) or any(map(Path.exists, _GPU_NODES))


def _list_gpus() -> list[str]:
    import torch

    devices = []
    if torch.cuda.is_available():
        devices += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if torch.backends.mps.is_available():
        devices.append("mps")
    return devices


@cache
def _find_failure(device: str) -> str | None:
    """torch also lists cards that it has no kernels for, so only a trial shows that one works."""
    from mitoshot.models.finetune.training import run_trial_step

    try:
        run_trial_step(device)
    except Exception as error:  # torch's backends share no base class of errors.
        return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
    return None
