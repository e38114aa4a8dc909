"""The interface of the runner, for the layers that cannot import it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from mitoshot.core.arrays import Array


class Mapper(Protocol):
    """Runs functions on workers. Functions and items must be picklable for clusters."""

    @property
    def block_bytes(self) -> int:
        """The memory budget of one call in bytes, including its result."""
        ...

    def stream[T, R](
        self, title: str, function: Callable[[T], R], items: Sequence[T]
    ) -> Iterator[R]:
        """Yield the results in order, with a bounded number computed in advance."""
        ...

    def map[T](
        self, title: str, function: Callable[[T], Array], items: Sequence[T]
    ) -> Sequence[Array]:
        """Return the results in order, stored on disk so that a resumed run reuses them."""
        ...
