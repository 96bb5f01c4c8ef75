import errno
import fcntl
import logging
import os
import threading

import pytest
from filelock import Timeout

from substitch.storage import locks
from substitch.storage.locks import create_lock


@pytest.fixture(params=[None, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def lock_path(request, tmp_path, monkeypatch):
    """The path of a lock, on a file system where `flock` works, or fails with each errno."""

    def refuse_flock(*_):
        raise OSError(request.param, os.strerror(request.param))

    if request.param:
        monkeypatch.setattr(fcntl, "flock", refuse_flock)
    monkeypatch.setattr(locks, "_MESSAGE_DELAY_S", 0.01)
    return tmp_path / "new" / "entry.lock"


def test_a_lock_excludes_others_who_say_that_they_wait(lock_path, caplog):
    caplog.set_level(logging.INFO)
    acquired = threading.Event()

    def acquire_lock():
        with create_lock(lock_path):
            acquired.set()

    with create_lock(lock_path):
        with pytest.raises(Timeout):
            create_lock(lock_path).acquire(blocking=False)
        threading.Thread(target=acquire_lock).start()
        assert not acquired.wait(0.3)
    assert acquired.wait(10)
    assert f"Waiting for another Substitch process to release {lock_path}" in caplog.text


@pytest.mark.parametrize("lock_path", [errno.ENOSYS], indirect=True)
@pytest.mark.parametrize("blocking", [True, False])
def test_the_marker_of_a_job_killed_on_another_host_expires(lock_path, monkeypatch, blocking):
    monkeypatch.setattr(locks, "_LEASE_DURATION_S", 0.6)
    with create_lock(lock_path):
        [marker] = lock_path.parent.glob("*.lease")
        content = marker.read_text()
    assert os.uname().nodename in content
    for path in (marker, lock_path):
        path.write_text(content.replace(os.uname().nodename, "other-node"))
        os.utime(path, (0, 0))
    (lock := create_lock(lock_path)).acquire(blocking=blocking)
    assert "other-node" not in marker.read_text()
    lock.release()
