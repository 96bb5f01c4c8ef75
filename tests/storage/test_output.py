import errno
import json
import shutil

import pytest

from substitch.storage import cache, output
from substitch.storage.output import OutputRecord, get_output_path, lock_directory, read_record
from substitch.storage.output_registry import (
    delete_output,
    find_missing_outputs,
    find_outputs,
    register_output,
)

VIDEO, OTHER_VIDEO = "a" * 64, "b" * 64
NAMES = ("report.html", "tables/rows.csv")


@pytest.fixture
def directory(tmp_path, empty_cache):
    return write_output(tmp_path / "results" / "take1", "first")


def write_output(directory, text, names=NAMES, video=VIDEO):
    with lock_directory(directory):
        register_output(directory, [video])
        previous = read_record(directory) or OutputRecord()
        output.replace_files(directory, dict.fromkeys(names, text), [video], previous)
    return directory


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {
        path.relative_to(directory).as_posix(): path.read_text()
        for path in paths
        if path.name != output.RECORD_NAME
    }


def test_unchanged_files_are_replaced_even_after_a_move(directory, tmp_path):
    moved = write_output(directory.rename(tmp_path / "moved"), "second", NAMES[:1])
    assert read_files(moved) == {"report.html": "second"}


def test_edited_files_are_kept_and_so_is_the_newest_result(directory, caplog):
    (directory / "report.html").write_text("edited")
    (directory / "tables/rows.csv").write_text("obsolete, but edited")
    write_output(directory, "second", NAMES[:1])
    assert f"The new version is {directory / 'report.new.html'}" in caplog.text
    write_output(directory, "third", NAMES[:1])
    (directory / "report.new.html").write_text("also edited")
    write_output(directory, "fourth", NAMES[:1])
    assert read_files(directory) == {
        "report.html": "edited",
        "report.new.html": "also edited",
        "report.new-2.html": "fourth",
        "tables/rows.csv": "obsolete, but edited",
    }
    assert get_output_path(directory, "report.html").read_text() == "fourth"


def test_the_usual_name_is_used_again_once_it_is_free(directory):
    (directory / "report.html").write_text("edited")
    write_output(directory, "second")
    (directory / "report.html").unlink()
    assert read_files(write_output(directory, "third")) == dict.fromkeys(NAMES, "third")


def test_a_symbolic_link_is_not_replaced(directory, tmp_path):
    (directory / "report.html").rename(tmp_path / "shared.html")
    (directory / "report.html").symlink_to(tmp_path / "shared.html")
    write_output(directory, "second")
    assert (directory / "report.html").is_symlink()
    assert (tmp_path / "shared.html").read_text() == "first"


@pytest.mark.parametrize("function_name", ["write_file", "replace_file"])
def test_a_failure_at_any_step_loses_nothing(directory, monkeypatch, function_name):
    original = getattr(output, function_name)
    for allowed_count in range(3 if function_name == "write_file" else 2):
        allowed = iter(range(allowed_count))

        def call_until_failure(*arguments, allowed=allowed):
            if next(allowed, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            original(*arguments)

        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(output, function_name, call_until_failure)
            write_output(directory, "second")
        assert read_files(directory).keys() == set(NAMES)
        if function_name == "write_file":
            assert read_files(directory) == dict.fromkeys(NAMES, "first")
    assert read_files(write_output(directory, "third")) == dict.fromkeys(NAMES, "third")


@pytest.mark.parametrize(("refusal_count", "name"), [(2, "report.html"), (99, "report.new.html")])
def test_an_open_file_does_not_lose_the_result(directory, open_files, refusal_count, name):
    open_files[directory / "report.html"] = refusal_count
    assert read_files(write_output(directory, "second"))[name] == "second"
    open_files.clear()
    assert read_files(write_output(directory, "third")) == dict.fromkeys(NAMES, "third")


def test_a_record_cannot_name_a_file_outside_its_directory(directory):
    shutil.copy(directory / "report.html", directory.parent / "mine.html")
    document = json.loads((directory / output.RECORD_NAME).read_text())
    document["files"]["../mine.html"] = document["files"]["report.html"]
    (directory / output.RECORD_NAME).write_text(json.dumps(document))
    delete_output(directory)
    assert (directory.parent / "mine.html").exists()


def test_outputs_are_found_by_video_after_the_cache_is_cleared(directory, tmp_path):
    other = write_output(tmp_path / "other", "text", video=OTHER_VIDEO)
    cache.clear_cache()
    assert (find_outputs([VIDEO]), find_outputs([OTHER_VIDEO])) == ([directory], [other])
    assert delete_output(directory) == ([directory / name for name in NAMES], [])
    assert not directory.exists()
    assert (find_outputs([VIDEO]), find_missing_outputs([VIDEO])) == ([], [])


def test_a_renamed_output_is_found_and_a_moved_one_is_reported(directory, tmp_path):
    renamed = directory.parent.rename(tmp_path / "results of May") / directory.name
    assert (find_outputs([VIDEO]), find_missing_outputs([VIDEO])) == ([renamed], [])
    renamed.rename(tmp_path / "elsewhere")
    assert (find_outputs([VIDEO]), find_missing_outputs([VIDEO])) == ([], [directory])


def test_a_replaced_output_is_found_only_while_an_edited_file_remains(directory, tmp_path):
    edited = write_output(tmp_path / "edited", "first")
    (edited / "report.html").write_text("edited")
    for path in (directory, edited, edited):
        write_output(path, "second", video=OTHER_VIDEO)
    assert find_outputs([VIDEO]) == [edited]


def test_deleting_reports_edited_open_and_foreign_files(directory, open_files):
    write_output(directory, "second", (*NAMES, "subtitles.vtt"))
    (directory / "tables/rows.csv").write_text("edited")
    (directory / "notes.txt").write_text("mine")
    open_files[directory / "report.html"] = 99
    remaining = [directory / name for name in ("notes.txt", *NAMES)]
    assert delete_output(directory) == ([directory / "subtitles.vtt"], remaining)
    open_files.clear()
    assert find_outputs([VIDEO]) == [directory]
    assert delete_output(directory)[0] == [directory / "report.html"]


def test_the_staged_files_of_a_killed_run_are_found_and_deleted(tmp_path, empty_cache):
    staged = tmp_path / "out" / output.STAGING_NAME / "report.html"
    register_output(tmp_path / "out", [VIDEO])
    staged.parent.mkdir(parents=True)
    staged.write_text("footage")
    assert list(map(delete_output, find_outputs([VIDEO]))) == [([staged], [])]
