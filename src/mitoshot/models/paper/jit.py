"""Compilation with numba, whose disk cache is an optimization and never a cause of failure."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache


class _BestEffortCache(FunctionCache):
    """Treats an unreadable file as a miss, and skips saving on a full disk or quota."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


def compile_kernel[F: Callable[..., Any]](*, fastmath: bool = False) -> Callable[[F], F]:
    """`numba.njit(nogil=True, cache=True)` that also works if the cache cannot be written."""

    def decorate(function: F) -> F:
        dispatcher: Any = numba.njit(nogil=True, fastmath=fastmath)(function)
        # This is what cache=True does. It raises RuntimeError if no cache directory is writable.
        with suppress(RuntimeError):
            dispatcher._cache = _BestEffortCache(function)
        return dispatcher

    return decorate
