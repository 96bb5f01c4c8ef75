"""How the time and memory of checking a study grow with its size.

    python -m benchmarks.load_study

Each study is checked in a separate process. The videos are tiny, so this measures the labels
and the checks; real videos add the time to read through each file once.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from substitch.core.timeline import DEFAULT_PHASES
from substitch.study.load import load_study
from tests.label_examples import build_encord, build_table, write_example, write_video


def build_substitches(frame_count: int, frames_each: int) -> list[tuple[int, int, str, str]]:
    """Return sub-stitches of `frames_each` frames that cover `frame_count` frames."""
    starts = enumerate(range(0, frame_count, frames_each))
    return [
        (start, start + frames_each, DEFAULT_PHASES[index % 4], "Ideal") for index, start in starts
    ]


def write_labelled_study(
    directory: Path, video_count: int, duration_s: int, *, per_frame: bool
) -> Path:
    """Write a study with an Encord export at 30 fps, or a labels.csv, and return that file."""
    names = [f"videos/{index}.mp4" for index in range(video_count)]
    for name in names:
        write_video(directory / name, fps=1, duration_s=duration_s, size=(16, 16))
    roster = (f"{name},S{index // 4},{index // 4 % 2 * 100}\n" for index, name in enumerate(names))
    write_example(directory / "recordings.csv", "video,surgeon,cases\n" + "".join(roster))
    if not per_frame:
        rows = (
            build_table(build_substitches(duration_s * 10, 30), video=name, header=False)
            for name in names
        )
        return write_example(directory / "labels.csv", build_table([]) + "".join(rows))
    row = json.dumps(
        build_encord(
            "frames",
            build_substitches(duration_s * 30, 90),
            video="?",
            fps=30,
            duration_s=duration_s,
        )
    )
    rows = (row.replace('"?"', f'"{name}"') for name in names)
    return write_example(directory / "labels/export.json", f"[{','.join(rows)}]")


def measure_load(directory: str) -> None:
    """Print the CPU time and the peak memory of checking one study."""
    before_kb, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    assert all(recording.is_labelled for recording in load_study(directory).recordings)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(
        f"{time.process_time() - start:5.1f} s, peak {peak_mb:4.0f} MB from {before_kb / 1000:.0f}"
    )


def main() -> None:
    """Measure each kind of study at two sizes."""
    for parameters in ((100, 90, 1), (100, 180, 1), (500, 180, 0), (1000, 180, 0)):
        with tempfile.TemporaryDirectory() as directory:
            subprocess.run(
                [sys.executable, "-m", __spec__.name, directory, *map(str, parameters)], check=True
            )
            subprocess.run([sys.executable, "-m", __spec__.name, directory], check=True)


if __name__ == "__main__":
    if len(sys.argv) > 2:
        video_count, duration_s, per_frame = map(int, sys.argv[2:])
        label_file = write_labelled_study(
            Path(sys.argv[1]), video_count, duration_s, per_frame=bool(per_frame)
        )
        size_mb = label_file.stat().st_size / 1e6
        print(
            f"{video_count:4} videos of {duration_s:3} s, {label_file.name} of {size_mb:5.1f} MB:",
            end=" ",
        )
    elif len(sys.argv) == 2:
        measure_load(sys.argv[1])
    else:
        main()
