"""Background tasks, which keep the window responsive."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from qtpy.QtCore import QObject, Qt, Signal  # type: ignore[attr-defined]

import mitoshot
from mitoshot.napari.child_process import call_in_child_process
from mitoshot.napari.errors import TaskCancelledError


class TaskRunner(QObject):
    """Runs a function on a thread. The signals and `on_success` run on the GUI thread."""

    progress_changed = Signal(str, int, int)
    failed = Signal(object)
    finished = Signal()
    _task_done = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self._cancel_event = threading.Event()
        self._running: dict[Future[Any], Callable[[Any], None]] = {}
        self._task_done.connect(self._finish_task, Qt.ConnectionType.QueuedConnection)

    @property
    def busy(self) -> bool:
        return bool(self._running)

    def start(self, function: Callable[[], Any], on_success: Callable[[Any], None]) -> None:
        """Call `on_success(function())`. The runner must not be `busy`."""
        self._cancel_event.clear()
        future: Future[Any] = Future()
        self._running[future] = on_success
        future.add_done_callback(self._task_done.emit)
        # At exit, an executor's threads are joined while the main thread still counts as alive.
        threading.Thread(target=self._run_task, args=(function, future)).start()

    def call_in_child_process[T](self, function: Callable[[], T]) -> T:
        """From within a task, call `function` in a child process that the task's cancel stops."""
        return call_in_child_process(function, self._report_progress, self._is_cancelled)

    def cancel(self) -> None:
        self._cancel_event.set()

    def cancel_and_wait(self) -> None:
        """Cancel, wait until the task has stopped, and discard its result."""
        self.cancel()
        wait(self._running)
        self._running.clear()

    def _run_task(self, function: Callable[[], Any], future: Future[Any]) -> None:
        try:
            with mitoshot.reporting(self._report_progress):
                future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    def _is_cancelled(self) -> bool:
        # The interpreter joins the task's thread before it exits.
        return self._cancel_event.is_set() or not threading.main_thread().is_alive()

    def _report_progress(self, title: str, completed: int, total: int) -> None:
        if self._is_cancelled():
            raise TaskCancelledError
        self.progress_changed.emit(title, completed, total)

    def _finish_task(self, future: Future[Any]) -> None:
        on_success = self._running.pop(future, None)
        try:
            if on_success is not None:
                on_success(future.result())
        except Exception as error:
            self.failed.emit(error)
        self.finished.emit()
