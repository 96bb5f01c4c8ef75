"""Time each page of `substitch serve` on a small lab and a large one.

    python -m benchmarks.web_pages

The small lab has 10 assessments and a two-minute video; the large has 1,000 and a one-hour video.
The results are synthetic and the videos blank, since only their number and length matter here.
"""

import os
import shutil
import struct
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from playwright.sync_api import sync_playwright

from substitch.formats.csv_writer import format_csv
from substitch.video.encode import open_writer
from tests.lab_examples import serve_study, store_result
from tests.report.examples import build_substitches

_SUBSTITCH_S = 4
# The time from an action until the frame after it has been laid out and painted.
_TIME_ACTION_SCRIPT = """async (action) => {
  const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  await frame();
  const start = performance.now();
  const press = new KeyboardEvent("keydown", {...action, bubbles: true});
  if (action.key) document.body.dispatchEvent(press);
  else document.querySelector("video").currentTime = action.time_s;
  await frame();
  return performance.now() - start;
}"""


def write_lab(directory: Path, attempt_count: int, long_s: int) -> list[str]:
    """Write a study with ten attempts a person, of which the first is long. Return the digests."""
    videos = directory / "videos"
    for name, duration_s in (("0", long_s), ("1", 120)):
        with open_writer(videos / f"{name}.mp4", 1, (32, 24)) as writer:
            for _ in range(duration_s):
                writer.add_frame(np.zeros((24, 32, 3), np.uint8))
    for k in range(2, attempt_count):  # an ignored MP4 box makes each copy another video
        box = struct.pack(">I4sI", 12, b"free", k)
        (videos / f"{k}.mp4").write_bytes((videos / "1.mp4").read_bytes() + box)
    timelines = [build_substitches(long_s // (4 * _SUBSTITCH_S) - 1, duration_s=_SUBSTITCH_S)]
    timelines += [build_substitches(7, duration_s=_SUBSTITCH_S)] * (attempt_count - 1)
    rows = [(f"videos/{k}.mp4", f"S{k // 10 + 1:03}") for k in range(attempt_count)]
    labels = [
        (video, s.start_s, s.end_s, s.phase, "ideal")
        for (video, _), timeline in zip(rows, timelines, strict=True)
        for s in timeline
    ]
    (directory / "recordings.csv").write_text(format_csv(("video", "surgeon"), rows))
    (directory / "labels.csv").write_text(
        format_csv(("video", "start_s", "end_s", "phase", "score"), labels)
    )
    return [store_result(directory, str(k), timeline) for k, timeline in enumerate(timelines)]


def time_pages(page, directory: Path, attempt_count: int, long_s: int) -> dict[str, float]:
    """Return the median of five runs of each page and action, in milliseconds."""
    long, short, *_ = write_lab(directory, attempt_count, long_s)
    timings_ms = {}

    def time_action(name, action, repeat_count=5):
        times = []
        for _ in range(repeat_count):
            start = time.perf_counter()
            action()
            times.append(1000 * (time.perf_counter() - start))
        timings_ms[name] = median(times)

    start = time.perf_counter()
    with serve_study(directory) as lab:
        timings_ms["Start the server"] = 1000 * (time.perf_counter() - start)
        pages = {
            "Attempts": "/",
            "Director's table": "/residents",
            "One resident": "/resident?name=S001",
            "Labelling list": "/label",
            "Blind list": "/blind",
            "Study": "/study",
            "Report": f"/attempts/{long}",
            "Side by side": f"/compare?a={long}&b={short}",
            "Editor": f"/label/{long}?rater=R1",
        }
        for name in ("Report", "Side by side", "Editor"):
            lab.wait_for_text(pages[name], "footage.mp4")
        page.goto(lab.address)
        for name, path in pages.items():
            time_action(f"Open: {name}", lambda path=path: page.goto(lab.get_url(path)))
        for name, actions in (
            ("Editor: seek", [{"time_s": long_s * k / 7} for k in range(1, 6)]),
            ("Editor: edit", [{"key": key} for key in "inini"]),
        ):
            timings_ms[name] = median(
                page.evaluate(_TIME_ACTION_SCRIPT, action) for action in actions
            )
        page.get_by_text("Draft saved").wait_for()
        page.goto("about:blank")

        def send_state(method, verb):
            state = lab.client.get(f"/label/{long}/sheet?rater=R1").json()
            url = f"/label/{long}/{verb}?rater=R1"
            lab.client.request(method, url, json=state).raise_for_status()

        time_action("Read and save a draft", lambda: send_state("PUT", "sheet"))
        time_action(
            "Finish labels, then list",
            lambda: (send_state("POST", "finish"), lab.client.get("/label")),
        )
    return timings_ms


def main() -> None:
    """Print a table of both labs."""
    with tempfile.TemporaryDirectory() as temporary_directory, sync_playwright() as playwright:
        os.environ["SUBSTITCH_CACHE"] = f"{temporary_directory}/cache"
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        small = time_pages(page, Path(temporary_directory, "small"), 10, 121)
        large = time_pages(page, Path(temporary_directory, "large"), 1000, 3600)
    print("| | Small (ms) | Large (ms) | Ratio |\n| --- | --- | --- | --- |")
    for name, time_ms in small.items():
        print(f"| {name} | {time_ms:,.0f} | {large[name]:,.0f} | {large[name] / time_ms:.1f} |")


if __name__ == "__main__":
    main()
