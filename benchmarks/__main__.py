"""`make bench`: times each operation and its baseline, in one run.

`make bench BENCH="assess scale"` chooses which to run.
"""

import sys
from importlib import import_module

from benchmarks.timing import BENCHMARK_DIRECTORY

DEFAULT_BENCHMARKS = ("assess", "commands")
OPTIONAL_BENCHMARKS = ("scale", "swin", "load_study", "web_pages")

names, sys.argv[1:] = sys.argv[1:] or DEFAULT_BENCHMARKS, []
if not set(names) <= {*DEFAULT_BENCHMARKS, *OPTIONAL_BENCHMARKS}:
    sys.exit(f"Choose from: {', '.join(DEFAULT_BENCHMARKS + OPTIONAL_BENCHMARKS)}")
BENCHMARK_DIRECTORY.mkdir(parents=True, exist_ok=True)
for name in names:
    import_module(f"benchmarks.{name}").main()
