"""Simulated recordings, and whole studies of them. They test the software, never its accuracy."""

import datetime
from itertools import product
from pathlib import Path

import numpy as np

from substitch.core.progress import track_progress
from substitch.core.timeline import Timeline, compute_sample_times
from substitch.formats.csv_writer import format_csv
from substitch.simulator.rendering import Camera
from substitch.simulator.trajectory import TASKS, plan_trajectory
from substitch.storage.atomic import write_file
from substitch.video.decode import Size
from substitch.video.encode import open_writer

_START_DATE = datetime.date(2025, 1, 6)
_CONFIG_TEXT = """\
simulated = true

# Example advice. In a real study, the faculty write their own.
[advice]
positioning = "Load the needle once, two thirds of the way from its tip and square to the jaws."
targeting = "Choose the entry point before you move, then meet the skin at a right angle."
driving = "Turn the wrist so that the needle follows its own curve, in one pass."
withdrawal = "Take the needle behind its tip and roll it out along its curve, without dragging."
"""


def write_recording(
    path: Path,
    *,
    task: str = "backhand",
    skill: float = 0.3,
    stitch_count: int = 4,
    size: Size = (480, 360),
    fps: float = 10,
    seed: int | np.random.SeedSequence = 0,
) -> Timeline:
    """Render one attempt as an MP4. An integer `seed` never reproduces a video of `write_study`.

    Args:
        path: The file to write.
        task: "backhand" or "railroad".
        skill: From 0 for a beginner to 1 for an expert.
        stitch_count: The number of stitches.
        size: The width and height in pixels, both even.
        fps: The frame rate.
        seed: The same seed gives the same video.

    Returns:
        The ground-truth sub-stitches with scores, without the background between them.
    """
    action_rng, bench_rng = np.random.default_rng(seed).spawn(2)
    trajectory = plan_trajectory(task, skill, stitch_count, action_rng)
    camera = Camera(size, trajectory.bites, bench_rng)
    with open_writer(path, fps, size, crf="21") as writer:
        for time_s in compute_sample_times(trajectory.duration_s, fps):
            writer.add_frame(camera.render_frame(trajectory.interpolate_pose(time_s)))
    return trajectory.labels


def write_study(
    directory: Path,
    *,
    surgeon_count: int = 6,
    recordings_per_surgeon: int = 2,
    stitch_count: int = 4,
    size: Size = (480, 360),
    fps: float = 10,
    seed: int = 0,
) -> Path:
    """Write a whole study, and return its directory.

    Surgeons S01, S02, ... are alternately proficient and trainee. Each alternates between the two
    tasks, a week apart, in videos/S01_1.mp4 and so on. A stitch takes 7 to 18 seconds.
    """
    rng = np.random.default_rng(seed)
    skill_ranges = [(0.75, 1), (0.05, 0.35)]
    skills = [rng.uniform(*skill_ranges[index % 2]) for index in range(surgeon_count)]
    indices = list(product(range(surgeon_count), range(recordings_per_surgeon)))
    recordings, labels = [], []
    for index, repetition in track_progress(indices, "Rendering simulated videos"):
        surgeon, skill, task = f"S{index + 1:02}", skills[index], TASKS[repetition % len(TASKS)]
        video = f"videos/{surgeon}_{repetition + 1}.mp4"
        timeline = write_recording(
            directory / video,
            task=task,
            skill=skill,
            stitch_count=stitch_count,
            size=size,
            fps=fps,
            seed=np.random.SeedSequence(seed, spawn_key=(index, repetition)),
        )
        ideal_fraction = np.mean([segment.score == "ideal" for segment in timeline])
        rating = round(8 + 10 * skill + 10 * ideal_fraction + rng.normal(0, 1))
        level = "proficient" if skill > 0.5 else "trainee"
        date = _START_DATE + datetime.timedelta(days=index + 7 * repetition)
        recordings.append((video, surgeon, task, level, rating, date))
        labels += [(video, s.start_s, s.end_s, s.phase, s.score) for s in timeline]
    columns = ("video", "surgeon", "task", "level", "rating", "date")
    write_file(directory / "recordings.csv", format_csv(columns, recordings))
    label_columns = ("video", "start_s", "end_s", "phase", "score")
    write_file(directory / "labels.csv", format_csv(label_columns, labels))
    write_file(directory / "study.toml", _CONFIG_TEXT)
    return directory
