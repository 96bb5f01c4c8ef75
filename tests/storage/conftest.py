import errno
import os
from pathlib import Path

import pytest

from substitch.storage import atomic


@pytest.fixture
def open_files(monkeypatch):
    """Simulate Windows: a path in the returned dict refuses that many replacements or deletions."""
    refusal_counts, unlink, replace = {}, Path.unlink, Path.replace

    def check_closed(path):
        if refusal_counts.get(path):
            refusal_counts[path] -= 1
            raise PermissionError(errno.EACCES, "In use by another process", os.fspath(path))

    monkeypatch.setattr(Path, "unlink", lambda p, **kw: check_closed(p) or unlink(p, **kw))
    monkeypatch.setattr(Path, "replace", lambda p, to: check_closed(to) or replace(p, to))
    monkeypatch.setattr(atomic, "_RETRY_DELAYS_S", (0, 0, 0))
    return refusal_counts
