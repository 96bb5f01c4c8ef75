import os
import subprocess
import sys
from contextlib import suppress

from substitch.storage import cache

VIDEO = "a" * 64


def create_public_directories(root, *names):
    for path in (root, *(root / name for name in names)):
        path.mkdir(exist_ok=True)
        path.chmod(0o755)


def is_private(path):
    return not path.stat().st_mode & 0o077


def test_a_new_cache_is_private(empty_cache):
    assert is_private(cache.get_area_directory("videos"))
    assert is_private(empty_cache)


def test_an_existing_public_cache_becomes_private(empty_cache):
    create_public_directories(empty_cache, "videos", "labs")
    assert is_private(cache.get_area_directory("videos"))
    assert is_private(empty_cache)


def test_directories_that_hold_the_users_files_keep_their_permissions(empty_cache):
    create_public_directories(empty_cache, "thesis", "labs", "videos", f"videos/{VIDEO}")
    (empty_cache / "videos" / "holiday.mp4").touch()
    entry = cache.get_or_build(cache.get_video_entry("b" * 64, "maps"), os.listdir)
    assert not any(is_private(empty_cache / name) for name in ("", "thesis", "videos"))
    assert all(is_private(empty_cache / n) for n in ("labs", f"videos/{VIDEO}", entry.parent))


def test_the_scratch_of_a_killed_process_is_deleted_but_not_that_of_a_live_one(empty_cache):
    program = f"""
import os
from substitch.storage.cache import use_scratch_directory
with use_scratch_directory({VIDEO!r}) as directory:
    (directory / "preview.mp4").touch()
    os._exit(0)
"""
    with cache.use_scratch_directory(VIDEO) as live:
        subprocess.run([sys.executable, "-c", program], check=True)
        [preview] = empty_cache.rglob("preview.mp4")
        assert preview.parent in cache.find_video_entries([VIDEO])
        with cache.use_scratch_directory("b" * 64):
            assert (live.exists(), preview.exists()) == (True, False)
    assert not list((empty_cache / "scratch").iterdir())


def test_clearing_the_cache_deletes_the_slurm_logs_of_ended_runs_only(empty_cache):
    with suppress(RuntimeError), cache.use_slurm_directory() as failed:
        (failed / "1_log.err").write_text("/study/S02.mp4")
        raise RuntimeError
    assert failed.is_dir()
    with cache.use_slurm_directory() as running:
        cache.clear_cache()
        assert running.is_dir()
    assert not list(failed.parent.iterdir())
