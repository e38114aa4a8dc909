"""The napari panel: opening a large stack, and seeing slices segmented while scrolling."""

import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np
import tifffile

import mitoshot
from benchmarks.common import print_table, time_call
from mitoshot.cli.view import has_display
from mitoshot.napari.jobs import JobFactory
from mitoshot.napari.project import MITOCHONDRIA, Project
from mitoshot.samples.synthetic import generate

_SHAPE = (1000, 1728, 2022)
_SCROLL_COUNT = 12


def run(directory: Path) -> None:
    if find_spec("napari") is None or not has_display():
        print("The plugin is not measured: it needs mitoshot[napari], and a display or xvfb-run.")
        return
    from qtpy.QtTest import QTest

    from mitoshot.napari.window import open_window

    path, model = _create_inputs(directory)
    panel, window_seconds = time_call(open_window)

    def time_until_drawn(action: Callable[[], object], is_ready: Callable[[], bool]) -> float:
        """Return the seconds from `action` until its result is drawn."""
        start = time.perf_counter()
        action()
        while not is_ready():
            QTest.qWait(1)
            time.sleep(0.001)
        panel.viewer.window._qt_viewer.canvas.native.repaint()
        return time.perf_counter() - start

    open_seconds = time_until_drawn(partial(panel.open, path), lambda: not panel.tasks.busy)
    session = panel.session

    def time_scrolling(is_ready: Callable[[int], bool]) -> list[float]:
        slice_indices = range(1, _SCROLL_COUNT + 1)
        return [
            time_until_drawn(partial(session.layers.go_to_slice, index), partial(is_ready, index))
            for index in slice_indices
        ]

    time_until_drawn(partial(session.layers.go_to_slice, 0), lambda: 0 in session.preview.slices)
    preview_seconds = time_scrolling(session.preview.slices.__contains__)
    panel.preview.click()
    scroll_seconds = time_scrolling(lambda _: True)
    segment_seconds = [
        time_call(session.jobs.create_slice_job(MITOCHONDRIA, index))[1]
        for index in range(_SCROLL_COUNT)
    ]
    panel.close_images()
    panel.viewer.close()
    print_table(
        f"napari: a TIFF of {' × '.join(map(str, _SHAPE))}, working scale {model.manifest.scale:g}",
        ("Step", "Median (s)", "Slowest (s)"),
        [
            (name, f"{median(seconds):.3f}", f"{max(seconds):.3f}")
            for name, seconds in {
                "Make the window": [window_seconds],
                "Open the stack and its model": [open_seconds],
                "Scroll to a slice, with no prediction": scroll_seconds,
                "Scroll to a slice, until its prediction is drawn": preview_seconds,
                "Of that, reading and segmenting": segment_seconds,
            }.items()
        ],
    )


def _create_inputs(directory: Path) -> tuple[Path, mitoshot.Model]:
    """Write only the visited slices, so that the file is sparse."""
    path, sample = directory / "large.tif", generate((_SCROLL_COUNT + 1, 512, 512))
    stack = tifffile.memmap(path, shape=_SHAPE, dtype=np.uint8, metadata={"axes": "ZYX"})
    padding = [(0, 0), (0, _SHAPE[1] - 512), (0, _SHAPE[2] - 512)]
    stack[: _SCROLL_COUNT + 1] = np.pad(sample.image, padding, "symmetric")
    stack[_SHAPE[0] // 2] = stack[0]
    stack.flush()
    project = Project(path, mitoshot.ImageOptions())
    labels = {z: sample.mitochondria[z] for z in (0, _SCROLL_COUNT)}
    training = mitoshot.Training(effort="low", scale=2)
    output = JobFactory(project).get_model_path(MITOCHONDRIA)
    model = mitoshot.train(sample.image, labels, output, training=training)
    project.close()
    return path, model
