"""Segmentation of the current slice during scrolling."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from mitoshot.napari.stacks import Array
from mitoshot.napari.tasks import TaskRunner

INTERIOR, BOUNDARY = 1, 2
_MAX_CACHE_BYTES = 256 * 2**20
_CANVAS_SIZE = 700


class Preview:
    """Segments only the last requested slice, so that fast scrolling queues no tasks.

    `slices` caches recent overlays. `on_update` is called whenever one is added.
    """

    def __init__(
        self, on_update: Callable[[], None], on_error: Callable[[Exception], None]
    ) -> None:
        self.slices: dict[int, Array] = {}
        self._on_update = on_update
        self._create_job: Callable[[int], Callable[[], Array]] | None = None
        self._requested_index: int | None = None
        self._generation = 0
        self.tasks = TaskRunner()
        self.tasks.failed.connect(on_error)
        self.tasks.finished.connect(self._start_next_task)

    def set_job_factory(self, create_job: Callable[[int], Callable[[], Array]] | None) -> None:
        """Clear the cache and segment with `create_job`. None disables the preview."""
        self._create_job = create_job
        self._generation += 1
        self.slices.clear()

    def request_slice(self, slice_index: int) -> None:
        self._requested_index = slice_index
        self._start_next_task()

    def _start_next_task(self) -> None:
        if self.tasks.busy or self._create_job is None:
            return
        slice_index, self._requested_index = self._requested_index, None
        if slice_index is not None and slice_index not in self.slices:
            segment = self._create_job(slice_index)
            cache_overlay = partial(self._cache_overlay, self._generation, slice_index)
            self.tasks.start(lambda: _render_overlay(segment()), cache_overlay)

    def _cache_overlay(self, generation: int, slice_index: int, overlay: Array) -> None:
        if generation != self._generation:
            return
        while self.slices and len(self.slices) * overlay.nbytes > _MAX_CACHE_BYTES:
            del self.slices[next(iter(self.slices))]
        self.slices[slice_index] = overlay
        self._on_update()


def _render_overlay(mask: Array) -> Array:
    """Draw boundaries, to distinguish predictions from labels. napari's contours are slower."""
    foreground = (mask > 0).view(np.uint8)
    kernel_size = 2 * min(max(mask.shape) // _CANVAS_SIZE + 1, 4) + 1
    return foreground * np.uint8(BOUNDARY) - cv2.erode(
        foreground, np.ones((kernel_size, kernel_size), np.uint8)
    )
