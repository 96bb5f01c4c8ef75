import errno
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from substitch.storage import cache
from substitch.storage.atomic import write_atomically

VIDEO, OTHER_VIDEO = "a" * 64, "b" * 64


@pytest.fixture
def builder(empty_cache):
    def write_entry(directory):
        write_entry.call_count += 1
        (directory / "data").write_text("first half, ")
        time.sleep(0.02)
        (directory / "more").write_text("second half")

    write_entry.call_count = 0
    return write_entry


def test_concurrent_callers_of_one_entry_build_it_once(builder):
    entry = cache.get_video_entry(VIDEO, "features")
    with ThreadPoolExecutor(4) as pool:
        texts = pool.map(
            lambda _: (cache.get_or_build(entry, builder) / "more").read_text(), range(4)
        )
    assert list(texts) == ["second half"] * 4
    assert builder.call_count == 1


@pytest.mark.parametrize("name", ["data", "seal.json"])
@pytest.mark.parametrize(
    "corrupt_file", [lambda f: f.unlink(), lambda f: f.write_text("first HALF, ")]
)
def test_a_corrupt_entry_is_rebuilt(builder, name, corrupt_file):
    entry = cache.get_or_build(cache.get_video_entry(VIDEO, "features"), builder)
    corrupt_file(entry / name)
    assert (cache.get_or_build(entry, builder) / "data").read_text() == "first half, "
    assert builder.call_count == 2


def test_a_full_disk_leaves_no_entry(empty_cache):
    def fill_disk(directory):
        (directory / "data").write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    entry = cache.get_video_entry(VIDEO, "features")
    with pytest.raises(OSError, match="No space"):
        cache.get_or_build(entry, fill_disk)
    assert not entry.exists()


def test_evicting_a_video_deletes_the_fits_trained_on_it(builder):
    entries = [
        cache.get_video_entry(VIDEO, "features"),
        cache.get_fit_directory("1" * 24, [OTHER_VIDEO, VIDEO]) / "member",
        cache.get_video_entry(OTHER_VIDEO, "features"),
        cache.get_fit_directory("2" * 24, [OTHER_VIDEO]) / "member",
    ]
    for entry in entries:
        cache.get_or_build(entry, builder)
    cache.evict_videos([VIDEO])
    assert [entry.exists() for entry in entries] == [False, False, True, True]


def test_clearing_preserves_unrelated_files(builder, empty_cache):
    entry = cache.get_or_build(cache.get_video_entry(VIDEO, "features"), builder)
    unrelated_path = empty_cache / "videos" / "holiday.mp4"
    unrelated_path.write_text("irreplaceable")
    cache.clear_cache()
    assert (entry.exists(), unrelated_path.exists()) == (False, True)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    target = tmp_path / "report.html"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(target) as temporary_path:
        temporary_path.write_text("ne")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [
        ("report.html", "old")
    ]
