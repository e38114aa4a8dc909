"""Messages and progress on standard error; results on standard output."""

import json
import logging
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from mitoshot.core.progress import Listener, log, reporting

_LOG_INTERVAL_SECONDS = 5


def print_message(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def print_result(fields: Mapping[str, Any], *, as_json: bool) -> None:
    """Print a result, as JSON or as one line for each field."""
    if as_json:
        print(json.dumps(fields, indent=2))
        return
    width = max(map(len, fields))
    for name, value in fields.items():
        print(f"{name:<{width}}  {_format_value(value)}")


def _format_value(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {_format_value(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_value, value))
    if isinstance(value, float):
        return f"{value:.6g}"
    return "unknown" if value is None else str(value)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


@contextmanager
def reporting_to_terminal() -> Iterator[None]:
    with ExitStack() as stack:
        stderr_handler, null_handler = _StderrHandler(), logging.NullHandler()
        # With no handler at the root, libraries' warnings would be printed beside our own error.
        for logger, handler in ((log, stderr_handler), (logging.getLogger(), null_handler)):
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.INFO)
        stack.enter_context(
            reporting(
                _create_bar_listener(stack) if sys.stderr.isatty() else _create_log_listener()
            )
        )
        yield


def _create_bar_listener(stack: ExitStack) -> Listener:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    progress = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.percentage:3.0f}%"),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    stack.callback(progress.stop)
    tasks = {}

    def on_progress(title: str, done: int, total: int) -> None:
        if title not in tasks:
            tasks[title] = progress.add_task(title, total=total)
            progress.start()
        progress.update(tasks[title], completed=done)
        if done >= total:
            progress.remove_task(tasks.pop(title))
            if not tasks:
                progress.stop()

    return on_progress


def _create_log_listener() -> Listener:
    """For a batch job's log: at most one line every `_LOG_INTERVAL_SECONDS`."""
    last_log_time = time.monotonic()

    def on_progress(title: str, done: int, total: int) -> None:
        nonlocal last_log_time
        if time.monotonic() - last_log_time > _LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            print_message(f"{title}: {done} of {total}")

    return on_progress
