"""Normalized names, which decide when two people or two tasks are the same.

A person's identity is exact. Similar names are only ever reported, for the user to decide.
"""

import re
import unicodedata
from functools import lru_cache

_TITLES = frozenset({"dr", "mr", "mrs", "ms", "prof"})
_INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))


@lru_cache(maxsize=65536)
def normalize_person_name(name: str) -> str:
    """Return a person's identity: `name` without letter case, extra spacing or Unicode variants."""
    folded = unicodedata.normalize("NFKC", name.translate(_INVISIBLE_CHARACTERS)).casefold()
    return " ".join(unicodedata.normalize("NFKC", folded).split())


def tokenize_name(text: str) -> list[str]:
    """Return the runs of letters and of digits in a name, without letter case or accents."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.casefold()))
    return re.findall(r"\d+|[^\d\s!-/:-@\[-`{-~\u2010-\u201f]+", plain)


@lru_cache(maxsize=65536)
def compute_similarity_key(name: str) -> str:
    """Return a key that similar names share: S01 and s-1; "Ng, A" and "Dr A Ng"."""
    tokens = tokenize_name(name)
    if any(token.isdecimal() for token in tokens):
        return re.sub(r"(?<=\D) (?=\D)", "", " ".join(token.lstrip("0") or "0" for token in tokens))
    if len(tokens) > 1 and tokens[0] in _TITLES:
        tokens = tokens[1:]
    is_initials = all(len(token) == 1 for token in tokens)  # A.B. is not B.A.
    return "".join(tokens if is_initials else sorted(tokens)) or name


def normalize_task_name(text: str) -> str:
    """Return a task's name in the one spelling that models know it by."""
    return " ".join(unicodedata.normalize("NFKC", text).lower().split()).rstrip(".")
