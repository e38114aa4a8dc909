"""The runner executes stages on threads or on a cluster, and skips blocks already stored."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, Protocol

import cv2
import numpy as np

from mitoshot.blocks.resources import divide_memory, get_thread_count
from mitoshot.blocks.stage import Stage
from mitoshot.blocks.store import BlockResults, StoredArray
from mitoshot.core.arrays import Array
from mitoshot.core.box import Box
from mitoshot.core.options import Compute
from mitoshot.core.progress import report_progress

_MMAP_THRESHOLD_BYTES = 31 * 2**20


class Pool(Protocol):
    @property
    def max_pending(self) -> int:
        """The maximum number of pending calls."""
        ...

    def create_submitter(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Return a function that submits `function(item)` and returns its future."""
        ...

    def wait_for(self, future: Any, on_idle: Callable[[], None]) -> Any:
        """Return the result of `future`, calling `on_idle` periodically while no worker exists."""
        ...


class _ThreadPool:
    def __init__(self, executor: ThreadPoolExecutor, worker_count: int) -> None:
        self._executor = executor
        self.max_pending = 2 * worker_count

    def create_submitter(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda item: self._executor.submit(function, item)

    def wait_for(self, future: Any, on_idle: Callable[[], None]) -> Any:
        return future.result()


class Runner:
    """A `Mapper` that stores its results in `directory`. Create it with `open_runner`."""

    def __init__(self, directory: Path, pool: Pool, workers: int, block_bytes: int) -> None:
        self.directory = directory
        self.workers = workers
        self.block_bytes = block_bytes
        self._pool = pool
        self._map_count = 0

    def stream[T, R](
        self, title: str, function: Callable[[T], R], items: Sequence[T]
    ) -> Iterator[R]:
        report_progress(title, 0, len(items))
        futures = map(self._pool.create_submitter(function), items)
        pending = deque(islice(futures, self._pool.max_pending))
        try:
            for done_count in range(1, len(items) + 1):
                # Reporting progress while idle lets the listener cancel the wait.
                on_idle = partial(report_progress, title, done_count - 1, len(items))
                result = self._pool.wait_for(pending[0], on_idle)
                pending.popleft()
                pending.extend(islice(futures, 1))
                report_progress(title, done_count, len(items))
                yield result
        finally:
            for future in pending:
                future.cancel()

    def map[T](
        self, title: str, function: Callable[[T], Array], items: Sequence[T]
    ) -> BlockResults:
        # A resumed job repeats the same calls in the same order. The key includes the items,
        # because a different --memory gives different blocks.
        self._map_count += 1
        key = hashlib.sha256(repr((title, items)).encode()).hexdigest()[:12]
        results = BlockResults(self.directory / f"{self._map_count}-{key}", len(items))
        results.directory.mkdir(parents=True, exist_ok=True)
        jobs = [(index, items[index]) for index in results.find_missing()]
        deque(self.stream(title, partial(_compute_and_save, function, results), jobs), maxlen=0)
        return results

    def run(self, title: str, stages: Sequence[Stage]) -> list[StoredArray]:
        """Compute and store `stages`, one per volume, on one shared pool."""
        boxes = [stage.boxes for stage in stages]
        items = [
            (stage_index, box)
            for stage_index, stage_boxes in enumerate(boxes)
            for box in stage_boxes
        ]
        results = self.map(title, partial(_compute_block, stages), items)
        first_indices = accumulate(map(len, boxes), initial=0)
        return [
            StoredArray(results, first_index, stage.shape, stage.dtype, stage.block)
            for stage, first_index in zip(stages, first_indices, strict=False)
        ]


@contextmanager
def open_runner(directory: Path, compute: Compute) -> Iterator[Runner]:
    workers, block_bytes = divide_memory(compute, get_thread_count(compute))
    # Freeing an array this large raises glibc's mmap threshold, so that smaller arrays reuse
    # memory instead of faulting in new pages for every slice.
    np.empty(_MMAP_THRESHOLD_BYTES, np.uint8)
    with ExitStack() as stack:
        # Blocks are the unit of parallel work, so OpenCV must not start threads of its own.
        stack.callback(cv2.setNumThreads, cv2.getNumThreads())
        cv2.setNumThreads(1)
        pool: Pool
        if compute.scheduler is None:
            executor = ThreadPoolExecutor(workers)
            stack.callback(executor.shutdown, cancel_futures=True)
            pool = _ThreadPool(executor, workers)
        else:
            from mitoshot.blocks.cluster import open_cluster

            pool = stack.enter_context(open_cluster(compute.scheduler, directory))
        yield Runner(directory, pool, workers, block_bytes)


def _compute_and_save[T](
    function: Callable[[T], Array], results: BlockResults, job: tuple[int, T]
) -> None:
    index, item = job
    results.save(index, function(item))


def _compute_block(stages: Sequence[Stage], item: tuple[int, Box]) -> Array:
    stage_index, box = item
    stage = stages[stage_index]
    block = np.asarray(stage.compute(box), stage.dtype).reshape(-1, *box.shape)
    # Most blocks have small ids, and a narrower dtype saves more time in I/O than it costs.
    can_narrow = block.dtype.kind == "u" and block.itemsize > 1
    return np.ascontiguousarray(block, np.min_scalar_type(block.max()) if can_narrow else None)
