"""Calling a function in a child process, so that its crash cannot close the window.

Every job that may import torch runs here: torch imports triton, whose LLVM conflicts with Mesa's.
`multiprocessing` is unusable, because it either forks Qt or re-imports the user's `__main__`.

The parent pickles the function to the child's stdin. The child pickles (kind, value) messages to
its stdout. End of file on stdin cancels the child, so it also exits if the parent is killed.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from logging.handlers import QueueHandler
from pathlib import Path
from queue import Empty, SimpleQueue
from types import SimpleNamespace
from typing import IO, Any

import mitoshot
from mitoshot.napari.errors import TaskCancelledError, format_error

type Message = tuple[str, Any]

_BOOTSTRAP = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
# Startup hooks may print before the child redirects its stdout. Messages follow this line.
_START_MARKER = b"mitoshot messages\n"
_POLL_INTERVAL_S = 0.05
# The time that a cancelled job has to delete its temporary files.
_CANCEL_TIMEOUT_S = 2

_logger = logging.getLogger("mitoshot")


def call_in_child_process[T](
    function: Callable[[], T],
    on_progress: Callable[[str, int, int], None],
    is_cancelled: Callable[[], bool],
) -> T:
    """Return the result of the picklable `function`. The child has exited on return.

    Raises `TaskCancelledError` once `is_cancelled()` is true, and `MitoshotError` if `function`
    raises or the child dies. The child's log records are passed to this process's loggers.
    """
    request = pickle.dumps(function)
    command = [sys.executable, "-P", "-u", "-Xfaulthandler", "-c", _BOOTSTRAP, *map(str, sys.path)]
    messages: SimpleQueue[Message] = SimpleQueue()
    # A window may have no stderr to inherit, as under pythonw.
    with tempfile.TemporaryFile() as output:
        child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=output
        )
        assert child.stdin
        assert child.stdout
        threading.Thread(target=_read_messages, args=(child.stdout, messages), daemon=True).start()
        try:
            with suppress(OSError):
                child.stdin.write(request)
                child.stdin.flush()
            while not is_cancelled():
                try:
                    kind, value = messages.get(timeout=_POLL_INTERVAL_S)
                except Empty:
                    continue
                match kind:
                    case "progress":
                        on_progress(*value)
                    case "log" if logging.getLogger(value.name).isEnabledFor(value.levelno):
                        logging.getLogger(value.name).handle(value)
                    case "result":
                        return value
                    case "error":
                        raise mitoshot.MitoshotError(value)
                    case "eof":
                        raise mitoshot.MitoshotError(_describe_exit(_stop_child(child)))
            raise TaskCancelledError
        finally:
            _stop_child(child)
            output.seek(0)
            if text := output.read().decode(errors="replace").strip():
                _logger.warning("Output of the background process:\n%s", text)


def _read_messages(stream: IO[bytes], messages: SimpleQueue[Message]) -> None:
    try:
        with stream, suppress(EOFError, pickle.UnpicklingError):
            any(line.endswith(_START_MARKER) for line in stream)
            while True:
                messages.put(pickle.load(stream))
    finally:
        messages.put(("eof", None))


def _stop_child(child: subprocess.Popen[bytes]) -> int:
    """Cancel `child`, kill it if it does not exit in time, and return its exit code."""
    assert child.stdin
    with suppress(OSError):
        child.stdin.close()
    with suppress(subprocess.TimeoutExpired):
        child.wait(_CANCEL_TIMEOUT_S)
    child.kill()
    return child.wait()


def _describe_exit(exit_code: int) -> str:
    signal_names = {-member.value: member.name for member in signal.Signals}
    reason = signal_names.get(exit_code, f"exit code {exit_code}")
    cause = (
        "was killed (SIGKILL), probably because memory ran out. Close other programs, and try again"
        if reason == "SIGKILL"
        else f"crashed ({reason}). Any output from it is in the terminal"
    )
    return f"The background process {cause}. Your labels and models are unchanged."


def serve() -> None:
    """The child's entry point: call the function from stdin, and exit."""
    requests, responses = _detach_standard_streams()
    lock, cancelled = threading.Lock(), threading.Event()

    def send(kind: str, value: Any) -> None:
        data = pickle.dumps((kind, value))
        # The pipe is broken if the parent has died.
        with lock, suppress(OSError):
            responses.write(data)
            responses.flush()

    def send_progress(title: str, completed: int, total: int) -> None:
        if cancelled.is_set():
            raise TaskCancelledError
        send("progress", (title, completed, total))

    def exit_after_eof() -> None:
        requests.read()
        cancelled.set()
        time.sleep(_CANCEL_TIMEOUT_S)
        os._exit(1)

    # Ctrl+C at an IPython prompt reaches the whole process group.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # If memory runs out, Linux is to kill this process rather than the window.
    with suppress(OSError), Path("/proc/self/oom_score_adj").open("r+") as file:
        file.write("1000")
    log_queue: Any = SimpleNamespace(put_nowait=lambda record: send("log", record))
    _logger.addHandler(QueueHandler(log_queue))
    _logger.setLevel(logging.INFO)
    _logger.propagate = False
    responses.write(_START_MARKER)
    try:
        function = pickle.load(requests)
        threading.Thread(target=exit_after_eof, daemon=True).start()
        with mitoshot.reporting(send_progress):
            send("result", function())
    except TaskCancelledError:
        pass
    except BaseException as error:
        # Only text is sent: unpickling one of torch's exceptions would import torch.
        send("error", format_error(error))
    # Interpreter shutdown is slow with torch, and makes triton print leak warnings.
    os._exit(0)


def _detach_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Return private copies of stdin and stdout, which libraries then cannot read or write."""
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return streams
