"""The lock that keeps two runs from writing the same output."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from mitoshot.core.atomic import get_work_directory
from mitoshot.core.errors import OutputError

LOCK_NAME, SOFT_LOCK_NAME = "lock", "lock.pid"
# What flock returns on file systems without locks, such as some NFS and Lustre mounts.
_UNSUPPORTED_ERRNOS = {errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP}


@contextmanager
def lock_output(output: Path) -> Iterator[None]:
    """Create and lock NAME.partial; on exit, remove the created directories that are empty."""
    directory = get_work_directory(output).parent
    created_parents = [path for path in directory.parents if not path.exists()]
    directory.mkdir(parents=True, exist_ok=True)
    lock = _acquire_lock(directory, output)
    try:
        yield
    finally:
        # Unlinked while still held, so that no other run locks a file that is being removed.
        with suppress(OSError):
            (directory / LOCK_NAME).unlink()
        lock.release()
        with suppress(OSError):
            for path in (directory, *created_parents):
                path.rmdir()


def _acquire_lock(directory: Path, output: Path) -> BaseFileLock:
    lock: BaseFileLock = FileLock(directory / LOCK_NAME)
    message = f"Another run is writing {output}. Wait for it, or stop it."
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise OutputError(message) from None
    except OSError as error:
        if error.errno not in _UNSUPPORTED_ERRNOS:
            raise
        lock = SoftFileLock(directory / SOFT_LOCK_NAME)
        try:
            # The lock of a dead process on this host is reclaimed between two attempts.
            lock.acquire(timeout=0.5)
        except Timeout:
            raise OutputError(f"{message} If it has died, delete {lock.lock_file}.") from None
    return lock
