"""Results, progress, logs, errors, cancelling and crashes cross the process boundary."""

import ctypes
import logging
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

import numpy as np
import psutil
import pytest

import mitoshot
from mitoshot.core.progress import log, report_progress
from mitoshot.napari.child_process import call_in_child_process
from mitoshot.napari.errors import TaskCancelledError

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def call(function, on_progress=lambda *_: None, is_cancelled=lambda: False):
    return call_in_child_process(function, on_progress, is_cancelled)


def double_with_reports(array):
    print("text on stdout")
    report_progress("Doubling", 1, 2)
    log.info("shape %s", array.shape)
    return array * 2


def raise_error(error):
    raise error


def send_signal_to_self(signal_number):
    os.kill(os.getpid(), signal_number)


def report_forever(marker_path):
    try:
        while True:
            report_progress("Looping", os.getpid(), 0)
            time.sleep(0.01)
    finally:
        marker_path.touch()


def block_with_gil():
    report_progress("Blocking", os.getpid(), 0)
    ctypes.PyDLL(None).sleep(600)


def sleep_after_report():
    report_progress("Sleeping", os.getpid(), 0)
    time.sleep(600)


def test_result_progress_and_logs_are_passed(caplog, patch_child):
    patch_child("print('startup text', end='', flush=True)")
    caplog.set_level(logging.INFO, "mitoshot")
    array, reports = np.arange(2**20), []
    actual = call(partial(double_with_reports, array), lambda *report: reports.append(report))
    np.testing.assert_array_equal(actual, array * 2)
    assert reports == [("Doubling", 1, 2)]
    assert caplog.messages[0] == "shape (1048576,)"
    assert "text on stdout" in caplog.messages[1]


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (mitoshot.LabelError("No labels."), r"^No labels\.$"),
        (MemoryError(), "^Out of memory"),
        (KeyError("depth"), "^Unexpected error .KeyError"),
    ],
)
def test_errors_are_passed(error, message, caplog):
    with pytest.raises(mitoshot.MitoshotError, match=message):
        call(partial(raise_error, error))
    assert ("in raise_error" in caplog.text) == isinstance(error, KeyError)


@posix_only
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (partial(ctypes.string_at, 0), r"crashed \(SIGSEGV\)"),
        (partial(send_signal_to_self, 9), r"killed \(SIGKILL\).*memory"),
        (partial(os._exit, 3), r"crashed \(exit code 3\)"),
    ],
)
def test_child_death_is_reported(function, message):
    with pytest.raises(mitoshot.MitoshotError, match=message):
        call(function)


def test_child_that_exits_before_reading_is_reported(patch_child):
    patch_child("import os; os._exit(5)")
    with pytest.raises(mitoshot.MitoshotError, match="exit code 5"):
        call(partial(len, bytes(2**22)))


@posix_only
def test_child_ignores_sigint():
    assert call(partial(send_signal_to_self, signal.SIGINT)) is None


def cancel_after_first_report(function):
    pids = []
    with pytest.raises(TaskCancelledError):
        call(function, lambda _title, pid, _total: pids.append(pid), lambda: bool(pids))
    assert not psutil.pid_exists(pids[0])


def test_cancelled_child_cleans_up(tmp_path):
    cancel_after_first_report(partial(report_forever, tmp_path / "marker"))
    assert (tmp_path / "marker").exists()


@posix_only
def test_unresponsive_child_is_killed():
    cancel_after_first_report(block_with_gil)


# Has no `__main__` guard, so it would print twice if the child imported it.
PARENT_SCRIPT = f"""
import sys
sys.path[:] = {sys.path!r}
print("started", flush=True)
from mitoshot.napari.child_process import call_in_child_process
from {__name__} import sleep_after_report
call_in_child_process(sleep_after_report, lambda _, pid, __: print(pid, flush=True), bool)
"""


def test_child_exits_when_parent_is_killed(tmp_path):
    (script := tmp_path / "script.py").write_text(PARENT_SCRIPT)
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) as parent:
        try:
            assert parent.stdout.readline() == "started\n"
            child = psutil.Process(int(parent.stdout.readline()))
        finally:
            parent.kill()
    deadline = time.monotonic() + 30
    # An orphan stays a zombie in a container whose init process does not reap it.
    with suppress(psutil.NoSuchProcess):
        while child.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.05)
