"""Full disks, a cache that is cleared during a run, and files that are open on Windows."""

import errno
import os
import pickle
import resource

import numpy as np
import pytest

from substitch.core.errors import StorageError
from substitch.storage import cache
from substitch.storage.arrays import read_cached_arrays, write_arrays
from substitch.storage.atomic import write_file

VIDEO, OTHER_VIDEO = "a" * 64, "b" * 64


def fill_disk(_):
    raise OSError(errno.ENOSPC, "No space left on device")


def build_entry(entry):
    return cache.get_or_build(entry, lambda directory: write_file(directory / "data", "text"))


def test_a_full_disk_names_the_file_and_a_remedy_even_from_a_worker(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", fill_disk)
    with pytest.raises(StorageError) as failure:
        write_arrays(tmp_path / "weights", {"w": np.zeros(3)})
    message = str(pickle.loads(pickle.dumps(failure.value)))
    assert message.startswith(f"{tmp_path / 'weights'}: No space left on device. Free some space")
    assert not list(tmp_path.iterdir())


def test_a_full_cache_says_how_to_clear_or_move_it(empty_cache):
    with pytest.raises(StorageError, match=f"{VIDEO}/maps: No space.*--clear.*SUBSTITCH_CACHE"):
        cache.get_or_build(cache.get_video_entry(VIDEO, "maps"), fill_disk)


def test_a_short_write_by_numpy_is_reported_as_a_full_disk(empty_cache):
    def save_beyond_limit(directory):
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            np.save(directory / "speed.npy", np.zeros(100_000))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with pytest.raises(StorageError, match=f"{VIDEO}/maps: .*Free some space"):
        cache.get_or_build(cache.get_video_entry(VIDEO, "maps"), save_beyond_limit)


def test_clearing_during_a_build_is_explained_and_leaves_no_partial_entry(empty_cache):
    def write_around_clearing(directory):
        write_file(directory / "first", "text")
        cache.clear_cache()
        write_file(directory / "second", "text")

    entry = cache.get_video_entry(VIDEO, "maps")
    with pytest.raises(StorageError, match=r"maps.*cache was cleared.*Run it again"):
        cache.get_or_build(entry, write_around_clearing)
    assert not entry.exists()
    with pytest.raises(StorageError, match=r"maps.*cache was cleared"):
        read_cached_arrays(entry / "first")


def test_arrays_of_any_layout_keep_their_values_and_shapes(tmp_path):
    matrix = np.arange(12.0).reshape(3, 4)
    arrays = {"transposed": matrix.T, "strided": matrix[::-1, ::2], "scalar": np.array(2)}
    write_arrays(tmp_path / "arrays", arrays)
    loaded = read_cached_arrays(tmp_path / "arrays")
    assert {k: v.tolist() for k, v in loaded.items()} == {k: v.tolist() for k, v in arrays.items()}


def test_an_open_file_stays_listed_and_does_not_stop_an_eviction(empty_cache, open_files):
    video = build_entry(cache.get_video_entry(VIDEO, "footage"))
    fit = build_entry(cache.get_fit_directory("1" * 24, [VIDEO]) / "member")
    other = build_entry(cache.get_video_entry(OTHER_VIDEO, "footage"))
    open_files.update({video / "data": 99, fit / "data": 99, other / "data": 2})
    assert cache.evict_videos([VIDEO, OTHER_VIDEO]) == [other.parent]
    assert cache.find_video_entries([VIDEO, OTHER_VIDEO]) == [fit.parent, video.parent]
    with pytest.raises(StorageError, match=r"data: This file, and 1 more, cannot be deleted"):
        cache.clear_cache()
    open_files.clear()
    assert cache.evict_videos([VIDEO]) == [fit.parent, video.parent]
