"""Infers from their values which tiers contain phases and scores, unless study.toml says."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from substitch.core.timeline import BACKGROUND, UNLABELLED
from substitch.formats.label_set import LabelSet, TierValue
from substitch.formats.names import IGNORED, NameMapping, normalize_name

OBJECT_TIER = "object name"
"""The tier of drawn objects' names, which are labels only if they are phase names."""

_SCORE_TIER_NAME = re.compile(r"^(?!.*confidence).*(score|quality|(?<![a-z])rating)", re.I | re.S)
_PHASE_TIER_NAME = re.compile(r"phase|sub.?stitch|gesture", re.I)


@dataclass(frozen=True)
class TierRoles:
    """The tiers of one file, partitioned by role.

    Attributes:
        phases: Tiers whose values are phases.
        questions: Tiers that are each named after a phase, and whose values are its scores.
        scores: Tiers whose values are scores.
        unused: The other non-empty tiers.
    """

    phases: frozenset[str]
    questions: frozenset[str] = frozenset()
    scores: frozenset[str] = frozenset()
    unused: tuple[str, ...] = ()


def extract_question_phase(tier: str) -> str:
    """Return the phase name in a tier name such as "Needle driving score"."""
    return re.sub(r"[\W_](technical.)?(score|quality)\??$", "", tier, flags=re.I).rstrip(" -:?")


def infer_tier_roles(label_sets: Sequence[LabelSet], names: NameMapping) -> TierRoles:
    """Return the roles of the tiers in the label sets of one file."""
    if all(label_set.is_native_table for label_set in label_sets):
        return TierRoles(frozenset({"phase"}), scores=frozenset({"score"}))
    value_tuples = dict.fromkeys(a.tier_values for s in label_sets for a in s.annotations)
    texts: dict[str, set[str]] = defaultdict(set)
    for values in value_tuples:
        for tier, text in values:
            texts[tier].add(text)
    scores = _select_tiers(texts, names.score_tiers) or {
        t for t in texts if _is_score_tier(t, names) or any(map(names.is_score, texts[t]))
    }
    phase_named = {tier for tier in texts if names.resolve_phase(extract_question_phase(tier))}
    phases = _select_tiers(texts, names.tiers) or {
        t for t in texts.keys() - phase_named if any(_is_action(text, names) for text in texts[t])
    }
    questions = phases & phase_named
    if not phases:
        # A tier with only score values, and a name that is not about scores, names a phase too.
        score_valued = {t for t in scores if all(map(names.resolve_score, texts[t]))}
        other_questions = {tier for tier in score_valued if not _is_score_tier(tier, names)}
        phases = set() if phase_named else _guess_phase_tiers(value_tuples, names)
        questions = set() if phases else phase_named | other_questions
    unused = texts.keys() - phases - questions - scores - {OBJECT_TIER}
    return TierRoles(
        frozenset(phases - questions),
        frozenset(questions),
        frozenset(scores - phases - questions),
        tuple(tier for tier in texts if tier in unused and any(texts[tier])),
    )


def _select_tiers(tiers: Iterable[str], requested: Sequence[str]) -> set[str]:
    keys = set(map(normalize_name, requested))
    return {tier for tier in tiers if normalize_name(tier) in keys}


def _is_score_tier(tier: str, names: NameMapping) -> bool:
    return bool(_SCORE_TIER_NAME.match(tier)) or names.is_score(tier)


def _is_action(text: str, names: NameMapping) -> bool:
    phase = names.resolve_phase(names.split_label(text)[0])
    return phase not in (None, BACKGROUND, UNLABELLED, IGNORED)


def _guess_phase_tiers(value_tuples: Iterable[Sequence[TierValue]], names: NameMapping) -> set[str]:
    """Return the tiers with a name like "phase", or else each annotation's first non-score tier."""
    first_tiers: set[str] = set()
    matching_tiers: set[str] = set()
    for values in value_tuples:
        tiers = [value.tier for value in values if not names.resolve_score(value.text)]
        tiers = [tier for tier in tiers if not _is_score_tier(tier, names)]
        matching_tiers.update(filter(_PHASE_TIER_NAME.search, tiers))
        if tiers and not all(value.tier == OBJECT_TIER for value in values):
            first_tiers.add(tiers[0])
    return matching_tiers or first_tiers
