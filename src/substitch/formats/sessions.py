"""Names the raters of label sets that only name a session, such as a BORIS observation.

A rater usually has one session for each video, so sessions are different raters only where they
cover the same video.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from pathlib import PurePosixPath

from substitch.core.identity import normalize_person_name
from substitch.formats.label_set import LabelSet
from substitch.formats.names import anonymize_rater

DEFAULT_RATER = "observer"


def assign_session_raters(
    label_sets: Iterable[LabelSet], known_raters: Collection[str] = ()
) -> None:
    """Replace each session name in `label_sets` with a rater's name, unless in `known_raters`."""
    known_keys = {normalize_person_name(anonymize_rater(name)) for name in known_raters}
    sessions = [label_set for label_set in label_sets if label_set.is_session and label_set.labels]
    by_video = defaultdict(list)
    for session in sessions:
        by_video[session.video].append(session)
    shared = [group for group in by_video.values() if len({s.rater for s in group}) > 1]

    def list_names(get_name: Callable[[LabelSet], str]) -> set[str]:
        return {get_name(session) for group in shared for session in group}

    def is_distinguishing(get_name: Callable[[LabelSet], str]) -> bool:
        return all(
            len({get_name(s) for s in group} - {""}) == len({s.rater for s in group})
            for group in shared
        )

    # The source that needs the fewest raters wins, and the session's own name wins a tie.
    get_name = min(
        (_NAME_SOURCES[0], *filter(is_distinguishing, _NAME_SOURCES)),
        key=lambda f: len(list_names(f)),
    )
    names = list_names(get_name)
    others = [session for session in sessions if get_name(session) not in names]
    default = others[0].rater if len({session.rater for session in others}) == 1 else DEFAULT_RATER
    for session in sessions:
        if normalize_person_name(session.rater) not in known_keys:
            session.rater = name if (name := get_name(session)) in names else default


def _remove_video_words(text: str, video: str) -> str:
    """Return `text` without the words in the name of `video`: "AB" for "S01_1 AB"."""
    words = re.findall(r"[^\W_]+", text)
    for video_word in re.findall(r"[^\W_]+", PurePosixPath(video).stem.casefold()):
        if video_word in (folded := [word.casefold() for word in words]):
            del words[folded.index(video_word)]
    return " ".join(words)


_NAME_SOURCES: tuple[Callable[[LabelSet], str], ...] = (
    lambda session: session.rater,
    lambda session: _remove_video_words(session.rater, session.video),
    lambda session: anonymize_rater(session.file.parent.name),
    lambda session: _remove_video_words(anonymize_rater(session.file.stem), session.video),
)
