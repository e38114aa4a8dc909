"""Thread and memory limits of a job."""

import os
import re

import cv2

from mitoshot.core.errors import InputError
from mitoshot.core.options import Compute

MIB = 2**20
# The interpreter, its libraries and the model.
OVERHEAD = 200 * MIB
_MIN_WORKER_BYTES = 100 * MIB


def get_thread_count(compute: Compute) -> int:
    """Return `compute.threads`, or else the limit of the affinity mask, cgroup and batch job."""
    if compute.threads is not None:
        if compute.threads < 1:
            raise InputError(f"--threads must be 1 or more, not {compute.threads}.")
        return compute.threads
    values = (os.environ.get(name, "") for name in ("SLURM_CPUS_PER_TASK", "NSLOTS", "NCPUS"))
    limits = [int(value) for value in values if value.isdecimal() and int(value) > 0]
    return min([cv2.getNumberOfCPUs(), *limits])


def divide_memory(compute: Compute, thread_count: int) -> tuple[int, int]:
    """Return the worker count, and the memory budget of each worker in bytes."""
    available_bytes = _parse_bytes(compute.memory) - OVERHEAD
    if available_bytes < _MIN_WORKER_BYTES:
        min_mib = (OVERHEAD + _MIN_WORKER_BYTES) // MIB
        raise InputError(f"--memory {compute.memory} is too small: give {min_mib}MiB or more.")
    worker_count = min(thread_count, available_bytes // _MIN_WORKER_BYTES)
    # A quarter is reserved for queued results and for allocator fragmentation.
    return worker_count, available_bytes * 3 // 4 // worker_count


def _parse_bytes(size: str | int) -> int:
    match = re.fullmatch(r"(\d{0,18}\.?\d{1,18}) *(?:([KMGT])(I?))?B?", str(size).strip().upper())
    if match is None:
        raise InputError(f"--memory {size} is not a size such as 2GiB.")
    magnitude, prefix, binary = match.groups()
    exponent = "KMGT".index(prefix) + 1 if prefix else 0
    return int(float(magnitude) * (1024 if binary else 1000) ** exponent)
