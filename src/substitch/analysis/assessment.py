"""Building an `Assessment` from any timeline, human or predicted, with no model."""

from collections.abc import Mapping

from substitch.analysis.metrics import compute_attempt_metrics
from substitch.analysis.stitches import STITCH_RULE, StitchRule, count_stitches, number_stitches
from substitch.core.assessment import Assessment, MetricValue, PhaseSummary, ReferenceRange
from substitch.core.frame_scores import FrameScores
from substitch.core.timeline import Timeline, Vocabulary


def build_assessment(
    timeline: Timeline,
    vocabulary: Vocabulary,
    video_name: str,
    video_digest: str,
    duration_s: float,
    *,
    scores: FrameScores | None = None,
    reference_ranges: Mapping[str, ReferenceRange] | None = None,
    stitch_rule: StitchRule = STITCH_RULE,
) -> Assessment:
    """Return the numbered stitches and phase summaries of `timeline`, with no model fields.

    `scores` adds the motion metrics, and `reference_ranges` are keyed by metric name.
    """
    timeline = number_stitches(timeline, vocabulary, stitch_rule)
    metrics = {
        name: MetricValue(value=round(m.value, 4), proficient=(reference_ranges or {}).get(name))
        for name, m in compute_attempt_metrics(timeline, vocabulary, scores, stitch_rule).items()
    }
    phases = tuple(
        PhaseSummary(
            phase=phase,
            count=sum(segment.phase == phase for segment in timeline),
            time_s=metrics[f"time_s/{phase}"],
            ideal_rate=metrics.get(f"ideal_rate/{phase}"),
            path=metrics.get(f"path/{phase}"),
        )
        for phase in vocabulary.phases
    )
    return Assessment(
        video=video_name,
        video_sha256=video_digest,
        duration_s=duration_s,
        segments=timeline,
        n_stitches=count_stitches(timeline),
        phases=phases,
    )
