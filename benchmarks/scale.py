"""How time and memory grow with the length of a video, and with the size of a study."""

from benchmarks import inputs
from benchmarks.assess import time_assess
from benchmarks.timing import BENCHMARK_DIRECTORY, print_timing, time_command
from benchmarks.videos import ensure_long_video


def main() -> None:
    """Print the time and the peak memory at each size."""
    print("assess --no-video, 640x480")
    for minutes in (1, 120):
        print_timing(
            f"{minutes} minutes",
            time_assess(
                ensure_long_video(BENCHMARK_DIRECTORY, (640, 480), minutes, 2), "--no-video"
            ),
        )
    print("train, with 40 training steps a network")
    for copy_count in (5, 50):
        study = inputs.replicate_study(copy_count)
        timing = time_command(
            "train",
            study,
            "--out",
            BENCHMARK_DIRECTORY / "large-model",
            inputs.SHORT_TRAINING_OPTION,
        )
        print_timing(f"{copy_count * 20} short recordings", timing)
