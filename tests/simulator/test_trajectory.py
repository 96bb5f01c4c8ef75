from itertools import pairwise

import numpy as np
import pytest

from substitch.core.timeline import DEFAULT_PHASES
from substitch.simulator.trajectory import TASKS, plan_trajectory


def build_trajectory(task="backhand", skill=0.3, stitch_count=4, seed=0):
    return plan_trajectory(task, skill, stitch_count, np.random.default_rng(seed))


def sample_poses(trajectory, start_s, end_s):
    return [trajectory.interpolate_pose(time_s) for time_s in np.arange(start_s, end_s, 0.05)]


def test_each_stitch_has_the_four_phases_back_to_back():
    trajectory = build_trajectory()
    assert tuple(label.phase for label in trajectory.labels) == DEFAULT_PHASES * 4
    assert all(first.end_s == second.start_s for first, second in pairwise(trajectory.labels))
    assert 0 < trajectory.labels[0].start_s < trajectory.labels[-1].end_s < trajectory.duration_s


def test_backhand_bites_from_the_near_side_and_railroad_alternates():
    assert [bite.side for bite in build_trajectory("backhand").bites] == [1, 1, 1, 1]
    assert [bite.side for bite in build_trajectory("railroad").bites] == [1, -1, 1, -1]


@pytest.mark.parametrize("task", TASKS)
def test_driving_takes_the_tip_from_the_entry_to_the_other_side(task):
    trajectory = build_trajectory(task)
    drives = [label for label in trajectory.labels if label.phase == "driving"]
    for bite, drive in zip(trajectory.bites, drives, strict=True):
        tips = np.array(
            [
                pose.compute_needle_points(1)
                for pose in sample_poses(trajectory, drive.start_s, drive.end_s)
            ]
        )
        assert np.linalg.norm(tips[0] - bite.entry) < 3
        assert tips[:, 2].min() < -15
        assert tips[-1, 2] > 0
        assert np.sign(tips[-1, 1]) == -bite.side


def test_a_drive_backs_out_exactly_when_it_is_labelled_non_ideal():
    trajectory = build_trajectory(stitch_count=12)
    drives = [label for label in trajectory.labels if label.phase == "driving"]
    assert {drive.score for drive in drives} == {"ideal", "non-ideal"}
    for drive in drives:
        rolls = [pose.roll for pose in sample_poses(trajectory, drive.start_s + 0.01, drive.end_s)]
        assert (np.diff(rolls).min() < -0.01) == (drive.score == "non-ideal")


def test_skill_reduces_duration_and_non_ideal_count():
    novice, expert = (
        build_trajectory(skill=0.1, stitch_count=20),
        build_trajectory(skill=0.9, stitch_count=20),
    )
    non_ideal_counts = [sum(label.score != "ideal" for label in t.labels) for t in (novice, expert)]
    assert non_ideal_counts[0] > 2 * non_ideal_counts[1]
    assert novice.duration_s > 1.5 * expert.duration_s
