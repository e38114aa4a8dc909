"""A dask.distributed cluster as the runner's pool. Workers share the output directory."""

import ctypes
import hashlib
import pickle
import platform
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import cv2

from mitoshot.blocks.resources import MIB
from mitoshot.core.errors import InputError, OutputError
from mitoshot.core.progress import log

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_POLL_SECONDS = 2
_REMINDER_SECONDS = 60


class Cluster:
    def __init__(self, client: Any, directory: Path) -> None:
        self._client = client
        self._directory = directory.resolve()

    @property
    def max_pending(self) -> int:
        return 4 * max(sum(self._client.nthreads().values()), 4)

    def create_submitter(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        # A function holds the statistics of every slice. Sent with each block, the traffic
        # would grow with the square of the stack's depth, so workers fetch it once instead.
        pickled = pickle.dumps(function)
        path = self._directory / f"{hashlib.sha256(pickled).hexdigest()}.function"
        self._directory.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickled)
        return partial(self._client.submit, _call_function, path, pure=False)

    def wait_for(self, future: Any, on_idle: Callable[[], None]) -> Any:
        # There is no time limit: workers may wait in a batch queue for hours. Nor does submission
        # wait for workers, because an adaptive cluster starts them only once it has tasks.
        next_reminder = 0.0
        while not future.done():
            try:
                return future.result(timeout=_POLL_SECONDS)
            except TimeoutError:
                if future.done() or self._client.nthreads():
                    continue
            if time.monotonic() >= next_reminder:
                next_reminder = time.monotonic() + _REMINDER_SECONDS
                log.info(
                    f"Waiting for workers: the scheduler at {self._client.scheduler.address} has "
                    "none. Start some, or stop this run and repeat it without --scheduler."
                )
            on_idle()
        return future.result()


@contextmanager
def open_cluster(scheduler: Any, directory: Path) -> Iterator[Cluster]:
    try:
        from distributed import Client, KilledWorker
        from distributed.client import FutureCancelledError
    except ImportError:
        raise InputError("--scheduler needs mitoshot installed with its extra [cluster].") from None
    with ExitStack() as stack:
        client = scheduler
        if not isinstance(scheduler, Client):
            try:
                client = stack.enter_context(Client(scheduler, timeout=10, set_as_default=False))
            except (OSError, ValueError) as error:
                raise InputError(f"No Dask scheduler answers at {scheduler}: {error}") from error
        try:
            yield Cluster(client, directory)
        except (KilledWorker, FutureCancelledError) as error:
            raise OutputError(
                "The scheduler disconnected, or its workers keep dying (check their memory). "
                "Run the same command again to resume."
            ) from error


def _call_function(path: Path, item: Any) -> Any:
    return _load_function(path)(item)


@cache
def _prepare_worker() -> None:
    cv2.setNumThreads(1)
    # Dask makes glibc release freed memory at once, and the page faults for each slice then add
    # 50% to the run time. These values are the upper limits of glibc's dynamic thresholds.
    if platform.libc_ver()[0] == "glibc":
        allocator = ctypes.CDLL(None)
        allocator.mallopt(_M_MMAP_THRESHOLD, 32 * MIB)
        allocator.mallopt(_M_TRIM_THRESHOLD, 64 * MIB)


@lru_cache(maxsize=2)
def _load_function(path: Path) -> Callable[[Any], Any]:
    _prepare_worker()
    try:
        pickled = path.read_bytes()
    except FileNotFoundError:
        raise OutputError(
            f"A worker cannot read {path.parent}. Put the output on a disk that all workers share."
        ) from None
    # The digest arrives through the scheduler, so only what the client wrote is unpickled.
    if hashlib.sha256(pickled).hexdigest() != path.stem:
        raise OutputError(f"{path} changed during the run. Run the same command again.")
    return pickle.loads(pickled)
