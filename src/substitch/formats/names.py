"""Normalizes and resolves phase and score names, and formats user text for messages."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Final, Literal

from substitch.core.timeline import BACKGROUND, DEFAULT_PHASES, UNLABELLED

IGNORED: Final = "ignore"
"""The mapping target in study.toml that excludes a name."""
UNKNOWN: Final = "unknown"

type ScoreName = Literal["ideal", "non-ideal", "unknown"]

_PHASE_ALIASES = {
    **{phase: phase for phase in DEFAULT_PHASES},
    "position": "positioning",
    "target": "targeting",
    "targetting": "targeting",
    "drive": "driving",
    "withdraw": "withdrawal",
    "withdrawing": "withdrawal",
}
_RESERVED_PHASES = {
    "background": BACKGROUND,
    "noaction": BACKGROUND,
    "unlabelled": UNLABELLED,
    "unlabeled": UNLABELLED,
}
_SCORE_ALIASES: dict[str, ScoreName] = {
    "ideal": "ideal",
    "nonideal": "non-ideal",
    "notideal": "non-ideal",
    **dict.fromkeys(["", "unknown", "unsure", "unscored", "undefined", "none"], UNKNOWN),
    **dict.fromkeys(["na", "n/a", "#n/a", "nan", "null"], UNKNOWN),
}
_SEPARATORS = re.compile(r"[\s\u00ad\u200b\u2060\ufeff_\-\u2010-\u2015\u2212.:()\[\]]+")
_SCORE_WORD = r"(?:no[nt][\W_]?)?ideal"
_SCORE_SUFFIX = re.compile(rf"(?P<phase>.+?)[\W_]{{1,4}}(?P<score>{_SCORE_WORD})[)\]]?", re.I)
_SCORE_PREFIX = re.compile(rf"(?P<score>{_SCORE_WORD})[\W_]{{1,4}}(?P<phase>.+)", re.I)


@lru_cache(maxsize=4096)
def normalize_name(text: str) -> str:
    """Return `text` in NFKC form, case-folded and without spaces or separator punctuation."""
    return _SEPARATORS.sub("", unicodedata.normalize("NFKC", text).casefold())


@lru_cache(maxsize=4096)
def collapse_spaces(text: str) -> str:
    """Return `text` in NFC form, with single ordinary spaces and no zero-width ones."""
    return " ".join(re.sub("[\u200b\u2060\ufeff]", "", unicodedata.normalize("NFC", text)).split())


def normalize_phase_name(text: str) -> str:
    """Return a key that is equal for all common spellings of one phase."""
    key = normalize_name(text)
    return _PHASE_ALIASES.get(key.removeprefix("needle")) or _RESERVED_PHASES.get(key, key)


@dataclass(frozen=True)
class NameMapping:
    """Maps an export's names to phases and scores.

    Attributes:
        phases: The study's phases. If None, any name is accepted as a phase.
        tiers: The phase tiers. If empty, they are inferred from their values.
        score_tiers: The score tiers, likewise.
    """

    phases: tuple[str, ...] | None = None
    phase_names: Mapping[str, str] = field(default_factory=dict)
    score_names: Mapping[str, ScoreName] = field(default_factory=dict)
    tiers: tuple[str, ...] = ()
    score_tiers: tuple[str, ...] = ()

    @cached_property
    def _phase_by_key(self) -> dict[str, str]:
        phases = (*(self.phases or DEFAULT_PHASES), BACKGROUND, UNLABELLED)
        mapped = {normalize_phase_name(name): phase for name, phase in self.phase_names.items()}
        return {normalize_phase_name(phase): phase for phase in phases} | mapped

    @cached_property
    def _score_by_key(self) -> dict[str, ScoreName]:
        return _SCORE_ALIASES | {
            normalize_name(name) or name: s for name, s in self.score_names.items()
        }

    def resolve_phase(self, text: str) -> str | None:
        """Return the phase that `text` names, which may be `IGNORED`, or None if unknown."""
        return self.phase_names.get(text) or self._phase_by_key.get(normalize_phase_name(text))

    def resolve_score(self, text: str) -> ScoreName | None:
        """Return the score that `text` names, or None if it is not a score name."""
        return self.score_names.get(text) or self._score_by_key.get(normalize_name(text))

    def is_score(self, text: str) -> bool:
        """Return whether `text` resolves to ideal or non-ideal."""
        return self.resolve_score(text) not in (None, UNKNOWN)

    def split_label(self, text: str) -> tuple[str, str]:
        """Split a label such as "Driving (non-ideal)" into a phase name and a score name."""
        if self.resolve_phase(text) or len(text) > 200:
            return text, ""
        if self.is_score(text):
            return "", text
        match = _SCORE_PREFIX.fullmatch(text) or _SCORE_SUFFIX.fullmatch(text)
        return (match["phase"], match["score"]) if match else (text, "")


def anonymize_rater(text: str) -> str:
    """Return `text`, or a hash-based pseudonym if it contains an email address or a URL."""
    if "@" in text or "://" in text:
        return f"rater-{hashlib.sha256(text.casefold().encode()).hexdigest()[:6]}"
    return text


def format_toml_string(text: str) -> str:
    """Return `text` as a quoted TOML basic string."""
    return json.dumps(text, ensure_ascii=not text.isprintable())


def quote_text(text: str) -> str:
    """Quote `text` for a message: escaped, truncated, with email addresses and URLs redacted."""
    truncated = text if len(text) <= 120 else f"{text[:117]}..."
    return format_toml_string(re.sub(r"\S+@\S+\.\S+|\w+://\S+", "<address>", truncated))


def format_list(items: Sequence[str], conjunction: str = "and", *, max_items: int = 12) -> str:
    """Join at most `max_items` of `items`, as in "a, b and c"."""
    if len(items) > max_items:
        items = [*items[: max_items - 1], f"{len(items) - max_items + 1} more"]
    return f" {conjunction} ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or plural of `noun`: "1 video", "2 videos"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
