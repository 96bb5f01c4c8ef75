import numpy as np

from substitch.core.timeline import DEFAULT_PHASES
from substitch.simulator.cohort import write_recording, write_study
from substitch.simulator.rendering import Camera
from substitch.simulator.trajectory import plan_trajectory
from substitch.study.load import load_study

TINY_VIDEO = {"stitch_count": 1, "size": (160, 120), "fps": 4}


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.rglob("*.*")}


def test_a_study_loads_with_everything_that_training_can_use(tmp_path):
    study = load_study(
        write_study(tmp_path, surgeon_count=2, recordings_per_surgeon=2, **TINY_VIDEO)
    )
    assert study.simulated
    assert tuple(study.advice) == DEFAULT_PHASES
    assert [(r.surgeon, r.task, r.level) for r in study.recordings] == [
        ("S01", "backhand", "proficient"),
        ("S01", "railroad", "proficient"),
        ("S02", "backhand", "trainee"),
        ("S02", "railroad", "trainee"),
    ]
    for recording in study.recordings:
        assert 6 <= recording.rating <= 30
        assert sum(segment.is_scored for segment in recording.timeline) == 4


def test_the_seed_determines_every_byte(tmp_path):
    first, again, other = (
        read_files(
            write_study(
                tmp_path / name, surgeon_count=1, recordings_per_surgeon=1, seed=seed, **TINY_VIDEO
            )
        )
        for name, seed in (("first", 1), ("again", 1), ("other", 2))
    )
    assert first == again
    assert first["S01_1.mp4"] != other["S01_1.mp4"]


def test_a_single_recording_is_not_one_of_the_study_with_the_same_seed(tmp_path):
    study = load_study(
        write_study(tmp_path, surgeon_count=1, recordings_per_surgeon=1, **TINY_VIDEO)
    )
    labels = write_recording(tmp_path / "new.mp4", **TINY_VIDEO)
    first_substitch = next(segment for segment in study.recordings[0].timeline if segment.is_action)
    assert labels[0].phase == "positioning"
    assert labels[0].start_s != first_substitch.start_s


def test_every_frame_has_the_watermark():
    rng = np.random.default_rng(0)
    trajectory = plan_trajectory("railroad", 0.2, 2, rng)
    camera = Camera((320, 240), trajectory.bites, rng)
    for time_s in np.linspace(0, trajectory.duration_s, 10):
        corner = camera.render_frame(trajectory.interpolate_pose(time_s))[5:22, 5:70]
        assert (corner.min(axis=2) > 150).sum() > 40
