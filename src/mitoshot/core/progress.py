"""Progress reporting and logging. Library code emits events; front ends display them."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

type Listener = Callable[[str, int, int], None]

log = logging.getLogger("mitoshot")
_listener: ContextVar[Listener] = ContextVar("listener", default=lambda *_: None)


@contextmanager
def reporting(listener: Listener) -> Iterator[None]:
    """Send the progress of the calls in a ``with`` block to `listener`.

    The listener applies to the current thread or asyncio task, and is called on it. A nested block
    replaces the listener until that block ends.

    Parameters
    ----------
    listener : callable
        Called as ``listener(title, completed, total)``, where `title` (str) names the stage and
        `completed` and `total` (int) count its work items. An exception that it raises cancels the
        work and propagates to the caller.

    Returns
    -------
    context manager
        It yields None.

    Examples
    --------
    >>> progress = {}
    >>> def record_progress(title, completed, total):
    ...     progress[title] = completed / total if total else 1.0
    >>> with mitoshot.reporting(record_progress):
    ...     result = mitoshot.segment(stack[0], model)
    >>> set(progress.values())
    {1.0}
    """
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report_progress(title: str, completed: int, total: int) -> None:
    _listener.get()(title, completed, total)


def track_progress[T](title: str, items: Iterable[T], total: int) -> Iterator[T]:
    """Yield `items`, and report each as completed when the consumer requests the next."""
    report_progress(title, 0, total)
    for completed, item in enumerate(items, 1):
        yield item
        report_progress(title, completed, total)
