"""The resident's report: the view of an assessment, for an offline file or the web page."""

import base64
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from substitch.analysis.moments import Moment, select_best_moment, select_weak_moments
from substitch.analysis.motion_summary import list_tracking_warnings
from substitch.analysis.stitches import find_stitch_intervals
from substitch.core.assessment import Assessment, MetricValue
from substitch.core.timeline import Segment
from substitch.core.tracks import Tracks
from substitch.report.environment import render_offline
from substitch.report.motion import MotionView, build_motion_view
from substitch.report.palette import LegendEntry, build_phase_legend
from substitch.report.tracks import TracksView, build_tracks_view

_MAX_GRID_COLUMNS = 5
_METRIC_HEADERS = {  # field of PhaseSummary: title, subtitle, unit
    "time_s": ("Time", "each stitch", "s"),
    "ideal_rate": ("Ideal rate", "of scored moves", "share"),
    "path": ("Travel", "widths a stitch", ""),
}
_PREDICTED_HEADERS = {"ideal_rate": ("Chance of ideal", "average", "share")}


@dataclass(frozen=True)
class MetricColumn:
    """The `metrics` of one `PhaseSummary` field by phase, on an axis from 0 to `axis_max`."""

    field: str
    title: str
    subtitle: str
    unit: str
    axis_max: float
    metrics: dict[str, MetricValue]


@dataclass(frozen=True)
class AssessmentView:
    """The template context of assessment_view.html.

    Attributes:
        warnings: The assessment's warnings, except those that the verdict section states.
        has_phase_columns: Whether the grid has one column for each phase.
        legend: The phase legend. Without phase columns, it has only the phases that occur.
        rows: The stitch number (None outside any stitch) and sub-stitches of each grid row.
        timeline_data: The data of `Timeline` in timeline.js.
        motion: The motion metrics. None if there are none, or no instrument was found.
        tracks: None if they were not given, or no instrument was found.
    """

    assessment: Assessment
    warnings: list[str]
    has_phase_columns: bool
    has_scores: bool
    legend: dict[str, LegendEntry]
    rows: list[tuple[int | None, list[Segment]]]
    weak_moments: list[Moment]
    best_moment: Moment | None
    columns: list[MetricColumn]
    timeline_data: dict[str, Any]
    motion: MotionView | None
    tracks: TracksView | None

    @property
    def has_timeline(self) -> bool:
        """Whether a model or labels gave a timeline, even one without a sub-stitch."""
        return self.assessment.n_stitches is not None

    @property
    def has_no_instruments(self) -> bool:
        """Whether the video was tracked, and no instrument was found."""
        return self.assessment.motion is not None and not self.assessment.motion.has_instruments

    @property
    def has_ranges(self) -> bool:
        """Whether any metric has a reference range."""
        return any(m.proficient for column in self.columns for m in column.metrics.values())


def build_view(assessment: Assessment, tracks: Tracks | None = None) -> AssessmentView:
    """Build the view. A withheld verdict also hides the equally unreliable scores and metrics."""
    actions = tuple(segment for segment in assessment.reportable_segments if segment.is_action)
    phases = [summary.phase for summary in assessment.phases]
    has_phase_columns = len(phases) <= _MAX_GRID_COLUMNS
    visible = set(phases) if has_phase_columns else {segment.phase for segment in actions}
    legend = {name: entry for name, entry in build_phase_legend(phases).items() if name in visible}
    reliable = () if assessment.withheld else actions
    weak_moments = select_weak_moments(reliable)
    end_s = assessment.end_s or assessment.duration_s
    return AssessmentView(
        assessment=assessment,
        warnings=_select_warnings(assessment),
        has_phase_columns=has_phase_columns,
        has_scores=any(segment.score for segment in actions),
        legend=legend,
        rows=[(number, list(row)) for number, row in groupby(actions, lambda s: s.stitch)],
        weak_moments=weak_moments,
        best_moment=select_best_moment(reliable, weak_moments),
        columns=list(_build_columns(assessment)) if reliable else [],
        timeline_data={
            "duration_s": assessment.duration_s,
            "phases": legend,
            "segments": [asdict(segment) for segment in actions],
            "stitch_intervals": find_stitch_intervals(actions),
        },
        motion=build_motion_view(assessment),
        tracks=build_tracks_view(tracks, assessment.start_s, end_s) if tracks else None,
    )


def _select_warnings(assessment: Assessment) -> list[str]:
    motion, stated = assessment.motion, [assessment.withheld]
    if motion and not motion.has_instruments and assessment.n_stitches is None:
        stated += list_tracking_warnings(motion)
    return [warning for warning in assessment.warnings if warning not in stated]


def _build_columns(assessment: Assessment) -> Iterator[MetricColumn]:
    summaries = assessment.phases
    headers = _METRIC_HEADERS | (_PREDICTED_HEADERS if assessment.model else {})
    for field, (title, subtitle, unit) in headers.items():
        if metrics := {s.phase: metric for s in summaries if (metric := getattr(s, field))}:
            ends = (
                max(m.value, m.proficient.high if m.proficient else 0) for m in metrics.values()
            )
            axis_max = 1 if unit == "share" else max(ends) or 1
            yield MetricColumn(field, title, subtitle, unit, axis_max, metrics)


def render_assessment(
    assessment: Assessment, preview_path: Path | None, tracks: Tracks | None = None
) -> str:
    """Return the report as one HTML file, with the MP4 at `preview_path` embedded, if any.

    `tracks` cover the whole video, in the coordinates of the cropped frame, as the preview is.
    """
    encoded = base64.b64encode(preview_path.read_bytes()).decode() if preview_path else None
    view = build_view(assessment, tracks)
    return render_offline(
        "assessment.html",
        styles=["assessment.css"],
        scripts=["timeline.js", "assessment.js", *(["tracks.js"] if view.tracks else [])],
        view=view,
        video_url=encoded and f"data:video/mp4;base64,{encoded}",
    )
