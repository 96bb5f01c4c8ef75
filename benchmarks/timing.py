"""Wall-clock time and peak resident memory of whole processes."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

BENCHMARK_DIRECTORY = Path("build/bench")
"""The directory of generated inputs, which persist between runs."""
CACHE_DIRECTORY = BENCHMARK_DIRECTORY / "cache"

_RSS_WRAPPER_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[2:], check=True)
open(sys.argv[1], "w").write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
"""


@dataclass(frozen=True)
class Timing:
    """Wall-clock time, and the peak resident memory of the largest process."""

    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:7.2f} s {self.megabytes:6.0f} MB"


def time_python(
    *arguments: object, clear_cache: bool = True, env: Mapping[str, str] | None = None
) -> Timing:
    """Time Python with `arguments` on the CPU. With `clear_cache`, the cache starts empty."""
    if clear_cache:
        shutil.rmtree(CACHE_DIRECTORY, ignore_errors=True)
    overrides = {"SUBSTITCH_CACHE": str(CACHE_DIRECTORY), "CUDA_VISIBLE_DEVICES": "", **(env or {})}
    with tempfile.NamedTemporaryFile("r") as rss_file:
        # A child inherits its parent's ru_maxrss, so spawn it from a small wrapper process.
        wrapper = [sys.executable, "-S", "-c", _RSS_WRAPPER_SCRIPT, rss_file.name]
        command = [*wrapper, sys.executable, *arguments]
        start_s = time.perf_counter()
        process = subprocess.run(
            list(map(str, command)), env=os.environ | overrides, capture_output=True, check=False
        )
        if process.returncode:
            sys.exit(process.stderr.decode())
        rss_units_per_mb = 1e6 if sys.platform == "darwin" else 1e3
        return Timing(time.perf_counter() - start_s, int(rss_file.read()) / rss_units_per_mb)


def time_command(*arguments: object, clear_cache: bool = True) -> Timing:
    """Time the `substitch` command with `arguments`."""
    return time_python("-m", "substitch", *arguments, clear_cache=clear_cache)


def select_median(timings: list[Timing]) -> Timing:
    """Return the timing with the median `seconds`."""
    return sorted(timings, key=lambda timing: timing.seconds)[len(timings) // 2]


def print_timing(label: str, timing: Timing, note: str = "") -> None:
    """Print one line of results."""
    print(f"  {label:58}{timing}  {note}", flush=True)
