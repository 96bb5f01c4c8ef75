"""Writes a timeline as WebVTT subtitles, which any video player can overlay."""

import html

from substitch.core.timeline import Segment, Timeline


def format_webvtt(timeline: Timeline) -> str:
    """Return one cue for each sub-stitch, such as "Stitch 2: driving (non-ideal)"."""
    return "\n".join(["WEBVTT\n", *(_format_cue(s) for s in timeline if s.is_action)])


def _format_time(time_s: float) -> str:
    minutes, milliseconds = divmod(round(time_s * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def _format_cue(segment: Segment) -> str:
    stitch = f"Stitch {segment.stitch}: " if segment.stitch else ""
    score = f" ({segment.score})" if segment.score else ""
    # The phase name is user input: a blank line or a tag in it must not act as markup.
    text = html.escape(" ".join(f"{stitch}{segment.phase}{score}".split()), quote=False)
    return f"{_format_time(segment.start_s)} --> {_format_time(segment.end_s)}\n{text}\n"
