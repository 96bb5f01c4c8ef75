import re

from substitch.report.environment import STATIC_DIRECTORY
from substitch.report.palette import FILL_COLOURS


def test_fill_colours_match_the_stylesheet() -> None:
    stylesheet = (STATIC_DIRECTORY / "base.css").read_text(encoding="utf-8")
    assert dict(re.findall(r"\.(fill-\d+) \{ --fill: (#\w+)", stylesheet)) == FILL_COLOURS
