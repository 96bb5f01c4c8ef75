"""Matches a video path written on another computer to the paths in a study."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import unquote

_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{1,3}$")
_URL = re.compile(r"[a-zA-Z][\w+.-]+:(?://[^/]*|(?=/))([^?#]*)")


def normalize_path(name: str) -> str:
    """Return `name` with forward slashes. A URL is reduced to its decoded path."""
    url = _URL.match(name)
    return (unquote(url[1]) if url else name).replace("\\", "/")


def get_file_name(name: str) -> str:
    """Return the last component of a path with forward slashes."""
    return name.rpartition("/")[2]


def _split_reversed(path: str) -> list[str]:
    """Return the case-folded components of `path`, file name first."""
    folded = unicodedata.normalize("NFC", path).casefold()
    return [part for part in folded.split("/")[::-1] if part not in ("", ".", "..")] or [""]


def _normalize_stem(file_name: str) -> str:
    # Tools replace spaces on upload, and the labelled copy often has another container format.
    return re.sub(r"[\s_]+", "_", _SUFFIX.sub("", file_name))


def _count_common_parents(first: list[str], second: list[str]) -> int:
    """Count the matching parent directories of two reversed paths, from the innermost."""
    pairs = list(zip(first[1:], second[1:], strict=False))
    return next((i for i, (a, b) in enumerate(pairs) if a != b), len(pairs))


class VideoIndex:
    """An index by file stem of video paths with forward slashes."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_stem: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for path in paths:
            parts = _split_reversed(path)
            self._by_stem[_normalize_stem(parts[0])][path] = parts

    def find_paths(self, name: str, *, match_directories: bool = False) -> list[str]:
        """Return the paths that best match `name`. More than one means that it is ambiguous.

        Args:
            name: A path or a file name, with or without its suffix.
            match_directories: Whether the directories of a relative `name` must match too.
        """
        query = _split_reversed(name)
        matches = self._by_stem.get(_normalize_stem(query[0])) or self._by_stem.get(query[0], {})
        if match_directories and not re.match(r"/|[a-zA-Z]:/", name):
            if name in matches:
                return [name]
            if equal_paths := [path for path, parts in matches.items() if parts == query]:
                return equal_paths
            matches = {
                path: parts
                for path, parts in matches.items()
                if _count_common_parents(parts, query) == min(len(parts), len(query)) - 1
            }
        ranks = {
            path: (_count_common_parents(parts, query), parts[0] == query[0])
            for path, parts in matches.items()
        }
        best_rank = max(ranks.values(), default=None)
        return [path for path, rank in ranks.items() if rank == best_rank]
