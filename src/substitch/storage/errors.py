"""Operating system errors, restated with the affected path and a remedy."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from substitch.core.errors import StorageError

_NUMPY_SHORT_WRITE = re.compile(r"\d+ requested and \d+ written")  # raised with no errno
_FREE_SPACE = "Free some space or use another disk, then try again."
_CHECK_ACCESS = "Close any program that has it open, check its permissions, then try again."
_REMEDIES = {
    errno.ENOSPC: _FREE_SPACE,
    errno.EDQUOT: _FREE_SPACE,
    errno.EFBIG: _FREE_SPACE,
    errno.EACCES: _CHECK_ACCESS,
    errno.EPERM: _CHECK_ACCESS,
    errno.EROFS: "Use a writable disk.",
}


@contextmanager
def explain_os_errors(path: Path, *, extra_remedy: str = "") -> Iterator[None]:
    """Raise `StorageError` if the block, which writes `path`, meets a full disk or is denied."""
    try:
        yield
    except OSError as error:
        code = errno.ENOSPC if _NUMPY_SHORT_WRITE.fullmatch(str(error)) else error.errno or 0
        if code not in _REMEDIES:
            raise
        file = path
        if isinstance(error.filename, str) and not error.filename.endswith(".part"):
            file = Path(error.filename)
        remedy = f"{_REMEDIES[code]} {extra_remedy}".rstrip()
        raise StorageError(code, os.strerror(code), file, remedy) from error
