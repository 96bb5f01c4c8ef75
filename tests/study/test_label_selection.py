"""Selection of each recording's training labels."""

import datetime

import pytest

from substitch import InputError
from substitch.core.timeline import Segment
from substitch.formats.labels_csv import format_labels
from substitch.repository.labels import LabelVersion
from substitch.repository.repository import Repository
from substitch.repository.uploads import UploadMetadata
from substitch.storage.digest import compute_file_digest
from substitch.study.load import load_study
from tests import label_examples as ex
from tests.label_examples import (
    EXPECTED,
    SUBSTITCHES,
    VIDEO,
    create_study,
    simplify_rows,
    write_example,
)

DISAGREEING = [(0, 40, "targeting", "Ideal")]
SIMILAR = [*SUBSTITCHES[:3], (35, 45, "withdrawal", None)]
NOW = datetime.datetime(2026, 3, 4, tzinfo=datetime.UTC)


def load_only_recording(directory):
    (recording,) = load_study(directory).recordings
    return recording


def build_branch_files(**substitches_by_branch):
    return {
        "labels/x.json": [
            ex.build_encord(substitches=rows, branch=name)
            for name, rows in substitches_by_branch.items()
        ]
    }


def test_the_medoid_rater_is_selected_unless_one_is_preferred(tmp_path):
    recording = load_only_recording(
        create_study(tmp_path, build_branch_files(a=DISAGREEING, b=SIMILAR, c=SUBSTITCHES))
    )
    assert (recording.training_rater, list(recording.raters)) == ("c", ["a", "b", "c"])
    assert recording.timeline == recording.raters["c"]
    assert "agrees most with the rest" in str(load_study(tmp_path).warnings)
    assert (
        load_only_recording(
            create_study(tmp_path, build_branch_files(main=DISAGREEING, b=SIMILAR, c=SUBSTITCHES))
        ).training_rater
        == "main"
    )
    write_example(tmp_path / "study.toml", 'raters = ["absent", "B"]')
    assert load_only_recording(tmp_path).training_rater == "b"


def test_disjoint_label_sets_are_merged(tmp_path):
    recording = load_only_recording(
        create_study(tmp_path, build_branch_files(a=SUBSTITCHES[:2], b=SUBSTITCHES[2:]))
    )
    assert (simplify_rows(recording.timeline), list(recording.raters)) == (EXPECTED, ["a + b"])


def test_an_archive_and_its_unpacked_copy_count_once(tmp_path):
    files = {"labels/x.zip": ex.EXPORTS["download.zip"], "labels/x/labels.json": ex.build_encord()}
    assert list(load_only_recording(create_study(tmp_path, files)).raters) == ["main"]


def test_two_versions_by_one_rater_are_refused_but_directories_distinguish_raters(tmp_path):
    files = {"labels/old.csv": ex.build_table(SIMILAR), "labels/new.csv": ex.build_table()}
    with pytest.raises(InputError, match="two different sets of labels"):
        load_study(create_study(tmp_path / "a", files))
    files = {
        "labels/R1/x.csv": ex.build_table(SIMILAR),
        "labels/r2@example.org/x.csv": ex.build_table(),
    }
    study = load_study(create_study(tmp_path / "b", files))
    assert len(study.recordings[0].raters) == 2
    assert "example.org" not in repr(study)


PREDICTED = format_labels(
    [
        (VIDEO, Segment(1 / 3, 2, "driving", "unsure", 0.5, 1)),
        (VIDEO, Segment(2, 3, "withdrawal", "ideal", 0.9, 1)),
    ],
    p_ideal=True,
    stitch=True,
    for_review=True,
)


def create_study_with_prediction(directory, text):
    files = {"labels.csv": ex.build_table(), "labels/result/segments.csv": text}
    return create_study(directory, files | {"labels/result/assessment.json": {"format_version": 1}})


def test_an_unchanged_prediction_is_excluded_even_if_saved_again(tmp_path):
    header, *rows = PREDICTED.replace(",", ";").replace("0.333333", "0,3333").splitlines()
    study = load_study(create_study_with_prediction(tmp_path, "\r\n".join([header, *rows[::-1]])))
    assert simplify_rows(study.recordings[0].timeline) == EXPECTED
    assert "unchanged, and are left out" in str(study.warnings)


@pytest.mark.parametrize(
    ("text", "rater", "phase"),
    [
        (PREDICTED.replace("withdrawal", "targeting"), "corrected prediction", "targeting"),
        (PREDICTED.replace("0.9,1,", "0.9,1,R1"), "R1", "withdrawal"),
    ],
    ids=["corrected", "signed"],
)
def test_a_reviewed_prediction_replaces_the_imported_labels(tmp_path, text, rater, phase):
    recording = load_only_recording(create_study_with_prediction(tmp_path, text))
    assert recording.training_rater == rater
    assert simplify_rows(recording.timeline) == [
        (0.333, 2, "driving", None),
        (2, 3, phase, "ideal"),
    ]
    assert {k: simplify_rows(v) for k, v in recording.raters.items()} == {"unnamed": EXPECTED}


def test_an_unsigned_prediction_with_no_fingerprint_never_replaces_a_rater(tmp_path):
    text = format_labels([(VIDEO, Segment(0, 5, "driving", "ideal", 0.9))], p_ideal=True)
    create_study(tmp_path, {"labels/segments.csv": text, **build_branch_files(a=SUBSTITCHES)})
    assert list(load_only_recording(tmp_path).raters) == ["a"]


def add_correction(directory, video, phase="driving", rater="R9", blind=False):
    segments = (Segment(1, 2, phase, "ideal"),)
    Repository(directory).labels.add_version(
        compute_file_digest(video),
        LabelVersion(rater=rater, saved=NOW, segments=segments, blind=blind),
    )


def test_a_correction_from_the_web_page_is_selected_and_validated(tmp_path):
    add_correction(create_study(tmp_path, {"labels.csv": ex.build_table()}), tmp_path / VIDEO)
    recording = load_only_recording(tmp_path)
    assert simplify_rows(recording.timeline) == [(1, 2, "driving", "ideal")]
    assert list(recording.raters) == ["unnamed"]
    add_correction(tmp_path, tmp_path / VIDEO, "knot")
    with pytest.raises(InputError, match='"knot" is not a known phase'):
        load_study(tmp_path)


def test_earlier_versions_count_as_raters_only_if_made_blind(tmp_path):
    for rater, blind in (("R1", True), ("R2", False), ("R3", False)):
        add_correction(create_study(tmp_path), tmp_path / VIDEO, rater=rater, blind=blind)
    recording = load_only_recording(tmp_path)
    assert (list(recording.raters), recording.training_rater) == (["R1"], "R3")


def store_upload(directory, source, surgeon):
    stored = write_example(
        directory / f"substitch-data/uploads/{compute_file_digest(source)}.mp4", source.read_bytes()
    )
    metadata = UploadMetadata(
        name="x.mp4", suffix=".mp4", surgeon=surgeon, date=NOW.date(), added=NOW
    )
    write_example(stored.with_suffix(".json"), metadata.model_dump_json())
    return stored


def test_an_upload_is_included_when_labelled_and_never_duplicated(tmp_path):
    study = create_study(tmp_path / "study")
    add_correction(study, store_upload(study, study / VIDEO, "S01"))
    stored = store_upload(study, ex.write_video(tmp_path / "new.mp4"), "s01")
    assert len(load_study(study).recordings) == 1
    add_correction(study, stored)
    assert [(r.surgeon, r.is_labelled) for r in load_study(study).recordings] == [("S01", True)] * 2


def test_withdrawn_surgeons_are_excluded_even_if_files_are_missing_or_recoded(tmp_path):
    table = ex.build_table() + "gone.mp4,0,99,knot,\n"
    roster = f"video,surgeon,cases\n{VIDEO},S01,1\ngone.mp4,S02,~50\nrecoded.mp4,X,1\n"
    create_study(tmp_path, {"labels.csv": table}, roster=roster)
    (tmp_path / "gone.mp4").unlink()
    Repository(tmp_path).participants.add_withdrawal(
        "s02", [compute_file_digest(tmp_path / "recoded.mp4")]
    )
    study = load_study(tmp_path)
    assert [recording.name for recording in study.recordings] == [VIDEO]
    assert "gone" not in str(study.warnings)
