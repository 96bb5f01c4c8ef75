"""Measures the tip tracker against the JIGSAWS tip marks and the robot's own record.

Run `python -m benchmarks.tracker [WEIGHTS]` with SUBSTITCH_TEST_DATA set to a directory that
holds `jigsaws/`. docs/tracking.md describes each measure.
"""

import csv
import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import av
import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import spearmanr

from substitch.analysis import motion_metrics
from substitch.core.tracks import Tracks
from substitch.motion import tracker
from substitch.motion.tracker.network import CROP_PX, LOCATOR_SIZE

FloatArray = NDArray[np.float64]

SPLITS = {"development": ("B001", "C004"), "confirmation": ("B004", "C005", "E003")}
_ASPECT_RATIO = 4 / 3
_EDGE_MARGIN = 0.05
"""A tip that is out of view is marked at the edge, so marks this near an edge are left out."""
_ROBOT_RATE_HZ = 10.0
_SHAFT_DIAMETER_MM = 8.4
_SPEED_STEP_S = 0.5


def read_frames(path: Path) -> Iterator[NDArray[np.uint8]]:
    """Yield the tracker's input from a video whose frame rate is a multiple of the tracker's."""
    with av.open(str(path)) as container:
        stride = round((container.streams.video[0].average_rate or 0) / tracker.SAMPLE_RATE_HZ)
        width, height = tracker.FRAME_SIZE
        for index, frame in enumerate(container.decode(video=0)):
            if index % stride == 0:
                scaled = frame.reformat(width, height, "rgb24", interpolation="AREA")
                yield np.asarray(scaled.to_ndarray(), np.uint8)


def read_marks(path: Path, trial: str) -> FloatArray:
    """Return a trial's rows of time_s, left_x, left_y, right_x, right_y."""
    with path.open(newline="") as file:
        return np.array([row[1:] for row in csv.reader(file) if trial in row[0]], np.float64)


def read_robot_record(path: Path) -> FloatArray:
    """Return (sample_count, 2 hands, 4): x, y and z in millimetres, and the jaw angle."""
    return np.loadtxt(path, delimiter=",", skiprows=1)[:, 1:].reshape(-1, 2, 4)


def interpolate_samples(values: NDArray[np.floating], indices: FloatArray) -> FloatArray:
    """Interpolate linearly along the first axis. The result is NaN next to a NaN sample."""
    indices = np.clip(indices.round(6), 0, len(values) - 1)
    before, after = values[np.floor(indices).astype(int)], values[np.ceil(indices).astype(int)]
    return before + (after - before) * (indices % 1).reshape(-1, *[1] * (values.ndim - 1))


def compute_tip_errors(tracks: Tracks, marks: FloatArray) -> FloatArray:
    """Return each mark's distance from the track in frame widths, or infinity in a gap."""
    marked = marks[:, 1:].reshape(-1, 2, 2)
    found = interpolate_samples(tracks.tips, marks[:, 0] * tracks.sample_rate_hz)
    errors = np.linalg.norm((found - marked) / (1, tracks.aspect_ratio), axis=2)
    is_scored = (np.abs(marked - 0.5) <= 0.5 - _EDGE_MARGIN).all(axis=2)
    return np.where(np.isnan(errors), np.inf, errors)[is_scored]


def correlate_hands(first: FloatArray, second: FloatArray) -> list[float]:
    """Return each hand's Pearson correlation, over the rows in which `first` is not NaN."""
    return [
        float(np.corrcoef(a[~np.isnan(a)], b[~np.isnan(a)])[0, 1])
        for a, b in zip(first.T, second.T, strict=True)
    ]


def correlate_with_robot(tracks: Tracks, record: FloatArray) -> list[float]:
    """Return the correlations of left and right speed, then of left and right jaw opening."""
    times_s = np.arange(0, min(tracks.times_s[-1], len(record) / _ROBOT_RATE_HZ), _SPEED_STEP_S)
    found = interpolate_samples(tracks.tips_in_widths, times_s * tracks.sample_rate_hz)
    openings = interpolate_samples(tracks.jaw_opening_rad, times_s * tracks.sample_rate_hz)
    recorded = interpolate_samples(record, times_s * _ROBOT_RATE_HZ)
    steps = [np.linalg.norm(np.diff(path, axis=0), axis=2) for path in (found, recorded[..., :3])]
    # The recorded angle is negative while closed jaws are squeezed.
    return correlate_hands(*steps) + correlate_hands(openings, recorded[..., 3].clip(min=0))


def estimate_robot_out_of_view(tracks: Tracks, record: FloatArray) -> NDArray[np.bool_]:
    """Project the robot's positions with an affine camera fitted to the tracked frames."""
    found = interpolate_samples(
        tracks.tips, np.arange(len(record)) / _ROBOT_RATE_HZ * tracks.sample_rate_hz
    )
    is_out_of_view = np.zeros((len(record), 2), bool)
    for hand in range(2):
        positions = np.column_stack([record[:, hand, :3], np.ones(len(record))])
        is_tracked = ~np.isnan(found[:, hand, 0])
        camera = np.linalg.lstsq(positions[is_tracked], found[is_tracked, hand])[0]
        is_out_of_view[:, hand] = (np.abs(positions @ camera - 0.5) > 0.5).any(axis=1)
    return is_out_of_view


def collect_values(trials: Sequence[motion_metrics.MotionMetrics], name: str) -> FloatArray:
    """Return a metric's (hand_count, trial_count) values, with NaN for None."""
    rows = [[m] if hasattr(m, name) else [m.left, m.right] for m in trials]
    return np.array([[getattr(owner, name) for owner in row] for row in rows], np.float64).T


def print_spearman(label: str, from_video: FloatArray, from_robot: FloatArray) -> None:
    """Print the rank correlation of each pair of rows, which is NaN if either is constant."""
    correlations = [
        spearmanr(*pair, nan_policy="omit").statistic if np.ptp(pair, axis=1).all() else np.nan
        for pair in zip(from_video, from_robot, strict=True)
    ]
    empty_count = np.isnan(from_video).sum()
    print(f"  {label}, Spearman: {format_values(correlations)} ({empty_count} empty)")


def format_values(values: Iterable[float]) -> str:
    """Format correlations as a list."""
    return ", ".join(f"{value:.2f}" for value in values)


def print_tip_errors(label: str, errors: FloatArray) -> None:
    """Print the figures of the result of `compute_tip_errors`."""
    print(
        f"{label}: median error {np.median(errors):.2%}, within 6% {np.mean(errors <= 0.06):.1%}, "
        f"empty {np.isinf(errors).mean():.1%}, of {len(errors)} marks"
    )


def print_robot_comparison(label: str, trials: Sequence[tuple[Tracks, FloatArray]]) -> None:
    """Print the agreement of speeds, jaw openings and metrics with the robot's records."""
    medians = np.median([correlate_with_robot(*trial) for trial in trials], axis=0)
    print(f"{label} ({len(trials)} trials; left, right)")
    print(f"  speed, median Pearson: {format_values(medians[:2])}")
    print(f"  jaw opening, median Pearson: {format_values(medians[2:])}")
    coverage = np.mean([tracks.is_tracked.mean(axis=0) for tracks, _ in trials], axis=0)
    print(f"  fraction of frames tracked: {format_values(coverage)}")
    shaft_width = np.median([np.nanmedian(tracks.shaft_widths) for tracks, _ in trials])
    from_video = [motion_metrics.compute_motion_metrics(tracks) for tracks, _ in trials]
    from_robot = [
        motion_metrics.compute_position_metrics(
            record[..., :3] * (shaft_width / _SHAFT_DIAMETER_MM),
            estimate_robot_out_of_view(tracks, record),
            _ROBOT_RATE_HZ,
        )
        for tracks, record in trials
    ]
    for name in motion_metrics.ROBOT_SPEARMAN:
        print_spearman(name, collect_values(from_video, name), collect_values(from_robot, name))
    print_spearman(
        "path length without the unseen estimate",
        collect_values(from_video, "path_length_widths")
        - collect_values(from_video, "unseen_path_length_widths"),
        collect_values(from_robot, "path_length_widths"),
    )


def print_robot_comparisons(trials: Mapping[str, tuple[Tracks, FloatArray]]) -> None:
    """Print the comparison for the development videos' surgeons, for the others, and for all."""
    surgeons = {trial[0] for trial in SPLITS["development"]}
    for label, is_development in (("Development", True), ("Confirmation", False)):
        selected = [trials[name] for name in trials if (name[0] in surgeons) == is_development]
        print_robot_comparison(f"{label} surgeons", selected)
    print_robot_comparison("All surgeons", list(trials.values()))


def print_costs(frames: Sequence[NDArray[np.uint8]], weights: tracker.TrackerWeights) -> None:
    """Print the CPU time for each frame, of the networks alone and of the whole tracker."""
    network, batch_size = weights.build_network(), 10
    reduced, crops = (
        torch.randint(256, (count, *size, 6), dtype=torch.uint8).permute(0, 3, 1, 2)
        for count, size in ((batch_size, LOCATOR_SIZE[::-1]), (2 * batch_size, (CROP_PX, CROP_PX)))
    )
    times_s = []
    with torch.inference_mode():
        for _ in range(50):
            start_s = time.process_time()
            network.locator(reduced)
            network.refiner(crops)
            times_s.append((time.process_time() - start_s) / batch_size)
    start_s = time.process_time()
    tracker.track_frames(frames, _ASPECT_RATIO, weights)
    total_s = (time.process_time() - start_s) / len(frames)
    print(f"CPU time for each frame: networks {1e3 * np.median(times_s):.2f} ms, ", end="")
    print(f"whole tracker {1e3 * total_s:.2f} ms")


def main(arguments: Sequence[str]) -> None:
    """Print every measure, for the packaged weights or for the file named in `arguments`."""
    data_directory = Path(os.environ.get("SUBSTITCH_TEST_DATA", "")) / "jigsaws"
    if not data_directory.is_dir():
        sys.exit("Set SUBSTITCH_TEST_DATA to a directory that holds `jigsaws/`.")
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    weights = tracker.load_packaged_weights()
    if arguments:
        weights = tracker.TrackerWeights(Path(arguments[0]).read_bytes())

    def read_trial(directory: str, trial: str) -> Iterator[NDArray[np.uint8]]:
        return read_frames(next((data_directory / directory).glob(f"*_{trial}_*")))

    def track_trial(directory: str, trial: str) -> Tracks:
        return tracker.track_frames(read_trial(directory, trial), _ASPECT_RATIO, weights)

    errors = {}
    for label, trials in SPLITS.items():
        errors[label] = np.concatenate(
            [
                compute_tip_errors(
                    track_trial("instruments/left-eye", trial),
                    read_marks(data_directory / "instruments/tips.csv", trial),
                )
                for trial in trials
            ]
        )
        print_tip_errors(f"Marks, {label} ({', '.join(trials)})", errors[label])
    print_tip_errors("Marks, all", np.concatenate(list(errors.values())))
    records = sorted((data_directory / "instruments/robot").glob("*.csv"))
    paths = {path.stem.removeprefix("Suturing_"): path for path in records}
    print_robot_comparisons(
        {
            trial: (track_trial("Suturing/video", trial), read_robot_record(path))
            for trial, path in paths.items()
        }
    )
    print_costs(list(read_trial("instruments/left-eye", "B001")), weights)


if __name__ == "__main__":
    main(sys.argv[1:])
