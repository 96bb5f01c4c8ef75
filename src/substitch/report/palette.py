"""The codes, colours and patterns that distinguish phases, also in greyscale."""

from collections.abc import Sequence
from typing import TypedDict

from substitch.report.formatting import capitalize_first

_SHADES = (
    *("#d3e6ea", "#8fbfcb", "#3b7d93", "#173f55"),  # solid
    *("#e2dcef", "#b5a8d4", "#73619f", "#3f3265"),  # diagonal hatching
    *("#e3e6cd", "#b3bb85", "#6b7639", "#3a431c"),  # horizontal hatching
)
# The colour of each fill class in base.css, for SVG figures, whose editors lack CSS variables.
FILL_COLOURS: dict[str, str] = {f"fill-{index}": colour for index, colour in enumerate(_SHADES)}
_MAX_CODE_LENGTH = 3


class LegendEntry(TypedDict):
    """A phase's display `label`, its short `code` on a timeline, and its CSS class `fill`."""

    label: str
    code: str
    fill: str


def build_phase_legend(phases: Sequence[str]) -> dict[str, LegendEntry]:
    """Return the legend entry of each phase, as JSON-serializable data for timeline.js."""
    codes = [capitalize_first(p if len(p) <= _MAX_CODE_LENGTH else p[0]) for p in phases]
    if len(set(codes)) < len(codes):
        codes = [str(index + 1) for index in range(len(phases))]
    return {
        name: {"label": capitalize_first(name), "code": code, "fill": f"fill-{i % len(_SHADES)}"}
        for i, (name, code) in enumerate(zip(phases, codes, strict=True))
    }
