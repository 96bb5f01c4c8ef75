"""Inter-process locks that work on any file system, and that a killed process releases."""

import errno
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from substitch.storage.errors import explain_os_errors

logger = logging.getLogger(__name__)

_FLOCK_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_LEASE_DURATION_S = 30.0
_MESSAGE_DELAY_S = 3.0


class Lock:
    """A reentrant lock: `flock` on `path`, or a lease where the file system lacks that.

    filelock's own fallback is a marker file that never expires if its holder died on another
    host. A lease is a marker that expires once its holder stops renewing it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lease_path = path.with_name(f"{path.name}.lease")
        self._backend: BaseFileLock = FileLock(path, fallback_to_soft=False)

    def acquire(self, *, blocking: bool = True) -> None:
        """Acquire the lock, and log a message if that takes more than a few seconds.

        Raises:
            filelock.Timeout: If `blocking` is false and a live process holds the lock.
        """
        try:
            self._acquire_backend(_MESSAGE_DELAY_S if blocking else 0)
        except Timeout:
            if not (blocking or self._is_lease_abandoned()):
                raise
            logger.info("Waiting for another Substitch process to release %s", self.path)
            self._acquire_backend(-1 if blocking else 1.5 * _LEASE_DURATION_S)

    def release(self) -> None:
        """Undo one `acquire`."""
        self._backend.release()

    def __enter__(self) -> Self:
        self.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def _acquire_backend(self, timeout_s: float) -> None:
        with explain_os_errors(self.path):
            try:
                self._backend.acquire(timeout_s)
            except OSError as error:
                if error.errno not in _FLOCK_UNSUPPORTED:
                    raise
                self._backend = SoftFileLease(self._lease_path, lease_duration=_LEASE_DURATION_S)
                self._backend.acquire(timeout_s)

    def _is_lease_abandoned(self) -> bool:
        with suppress(FileNotFoundError):
            return time.time() - self._lease_path.stat().st_mtime > _LEASE_DURATION_S
        return False


def create_lock(path: Path) -> Lock:
    """Return an unacquired lock on the file `path`, for use in a `with` statement."""
    return Lock(path)


@contextmanager
def hold_temporary_lock(path: Path, *, blocking: bool = True) -> Iterator[None]:
    """Hold a lock on `path` inside the block, and leave no lock file afterwards."""
    lock = create_lock(path)
    lock.acquire(blocking=blocking)
    try:
        yield
    finally:
        # Unlinked while held: filelock retries if the inode that it locked has been unlinked.
        with suppress(OSError):
            path.unlink()
        lock.release()
