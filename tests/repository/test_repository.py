import datetime
from dataclasses import replace
from pathlib import Path

from substitch.core.attempt import Attempt, AttemptRecord
from substitch.repository.merge import merge_uploads
from substitch.repository.participants import Participants, Withdrawal
from substitch.repository.repository import Repository
from tests.report.examples import build_assessment

DIGEST = "a" * 64


def test_attempts_in_one_video_have_separate_results_and_are_deleted_together(tmp_path):
    repository = Repository(tmp_path)
    attempts = [Attempt(DIGEST), Attempt(DIGEST, 0, 60.5), Attempt(DIGEST, 60.5)]
    for attempt in attempts:
        interval = {"start_s": attempt.start_s, "end_s": attempt.end_s}
        repository.results.write_result(build_assessment(video_sha256=DIGEST, **interval))
    assert [repository.results.read_result(attempt).attempt for attempt in attempts] == attempts
    assert set(repository.results.read_summaries()) == {
        DIGEST,
        f"{DIGEST}-0-60500",
        f"{DIGEST}-60500-end",
    }
    assert len(repository.delete_derived_files(DIGEST)) == 3
    assert repository.results.read_result(attempts[0]) is None


def test_uploads_yield_to_the_roster_and_to_withdrawals_by_name_or_digest():
    upload = AttemptRecord("new", path=Path("a.mp4"), name="a.mp4", surgeon="s01")
    uploads = [
        upload,
        replace(upload, digest="listed"),
        replace(upload, digest="recoded", surgeon="S07"),
        replace(upload, digest="other", surgeon="s02"),
    ]
    withdrawal = Withdrawal(surgeon="S02", date=datetime.date(2026, 1, 1), videos=("recoded",))
    merged = merge_uploads(uploads, Participants((withdrawal,)), ["S01"], {"listed"})
    assert merged == [replace(upload, surgeon="S01")]


def test_recording_a_model_creates_a_private_data_directory(tmp_path):
    Repository(tmp_path).models.add_used_directory(tmp_path / "model")
    assert not (tmp_path / "substitch-data").stat().st_mode & 0o077
