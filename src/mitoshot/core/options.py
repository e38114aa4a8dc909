"""Groups of options. The command line shows each field as an option of the same name."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from mitoshot.core.errors import InputError

Precision = Literal["auto", "float32"]


@dataclass(frozen=True, kw_only=True)
class Compute:
    """Where and with how much the work runs.

    Parameters
    ----------
    threads
        CPU threads. By default, all that this job is allowed.
    memory
        The memory to stay under while segmenting, such as 2GiB or 800MB.
    device
        auto, cpu, cuda, cuda:N or mps. auto takes a GPU, if one can run the network, to train
        and to segment large stacks.
    precision
        float32 turns off bfloat16 training and int8 inference.
    scheduler
        The address of a dask.distributed scheduler (in Python, also a Client).
    """

    threads: int | None = None
    memory: str | int = "2GiB"
    device: str = "auto"
    precision: Precision = "auto"
    scheduler: Any = None

    def __post_init__(self) -> None:
        if self.precision not in get_args(Precision):
            raise InputError(f"--precision must be auto or float32, not {self.precision}.")
