"""Surgeon identity checks. One surgeon under two names would leak across training and test data."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from substitch.core.errors import Problem
from substitch.core.identity import compute_similarity_key
from substitch.formats.names import format_list, format_toml_string, quote_text
from substitch.repository.participants import Participants
from substitch.study.roster import PROFICIENT_CASES, RosterEntry

_MAX_CASE_INCREASE = 30
"""The largest increase in a surgeon's case count that is accepted without recording dates."""


def group_by_surgeon(entries: Sequence[RosterEntry]) -> list[list[RosterEntry]]:
    """Return each surgeon's entries. Their names must have been unified by `unify_names`."""
    groups = defaultdict(list)
    for entry in entries:
        if entry.surgeon:
            groups[entry.surgeon].append(entry)
    return list(groups.values())


def unify_names(entries: Sequence[RosterEntry], participants: Participants) -> None:
    """Give all entries of one person the same spelling: the declared one, or else the first."""
    spellings: dict[str, str] = {}
    for entry in entries:
        name = participants.resolve_alias(entry.surgeon)
        entry.surgeon = spellings.setdefault(participants.get_key(name), name)


def find_similar_names(
    entries: Sequence[RosterEntry], known_names: Iterable[str], participants: Participants
) -> Iterator[Problem]:
    """Yield a problem for each name that resembles one of `known_names` or an earlier entry's."""
    names_by_key = defaultdict(list)
    for name in known_names:
        names_by_key[compute_similarity_key(name)].append(name)
    for entry, *_ in group_by_surgeon(entries):
        candidates = names_by_key[compute_similarity_key(entry.surgeon)]
        for other in participants.find_similar_names(entry.surgeon, candidates):
            note = " (withdrawn)" if participants.excludes(surgeon=other) else ""
            first, second = format_toml_string(entry.surgeon), format_toml_string(other)
            yield entry.build_problem(
                f"{quote_text(entry.surgeon)} and {quote_text(other)}{note} are similar names, and "
                "may be one surgeon under two spellings.",
                f"If so, spell them alike or, in study.toml under [surgeon_names], add {first} = "
                f"{second}. If they are two people, add [{first}, {second}] to the list "
                "different_surgeons = [...] at the top of study.toml.",
                "surgeon",
            )
        candidates.append(entry.surgeon)


def find_level_conflicts(entries: Sequence[RosterEntry]) -> tuple[list[Problem], list[Problem]]:
    """Return the errors and warnings about one surgeon's levels.

    A trainee may become proficient during a study. That is accepted if the dates are in order or
    the case counts are within `_MAX_CASE_INCREASE`. Anything else is probably a data entry error.
    """
    trainee = [entry for entry in entries if entry.level == "trainee"]
    proficient = [entry for entry in entries if entry.level == "proficient"]
    if not trainee or not proficient:
        return [], []
    levels = f"trainee ({_format_rows(trainee)}) and proficient ({_format_rows(proficient)})"
    message = f"Surgeon {quote_text(entries[0].surgeon)} has two levels: {levels}."
    counts = [e.cases for e in trainee + proficient if e.cases is not None and not e.stated_level]
    before, after = ([e.date for e in group if e.date] for group in (trainee, proficient))
    from_counts = len(counts) == len(trainee + proficient)
    if len(before + after) == len(trainee + proficient) and max(before) != min(after):
        has_progressed = max(before) < min(after)
    else:
        has_progressed = from_counts and max(counts) - min(counts) <= _MAX_CASE_INCREASE
    if has_progressed:
        cause = f"passing {PROFICIENT_CASES} cases" if from_counts else "progress"
        note = f"This is read as {cause} during the study, and each recording keeps its own level."
        return [], [proficient[0].build_problem(f"{message} {note}", "")]
    remedy = "Correct the level or case count or, if they became proficient, date each recording."
    return [proficient[0].build_problem(message, remedy)], []


def propagate_level(entries: Sequence[RosterEntry]) -> None:
    """If one surgeon's `entries` have a single level, copy it to those without a level."""
    if len(levels := {entry.level for entry in entries} - {None}) == 1:
        for entry in entries:
            if entry.level is None:
                (entry.stated_level,) = levels


def _format_rows(entries: Sequence[RosterEntry]) -> str:
    return format_list(
        [
            entry.row.location if entry.row else quote_text(entry.display_name or entry.name)
            for entry in entries
        ],
        max_items=4,
    )
