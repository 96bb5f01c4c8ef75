"""Finding everything that a study holds about one participant. The study may have errors."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from substitch.core.errors import InputError, raise_problems
from substitch.core.identity import normalize_person_name
from substitch.formats.names import format_list, quote_text
from substitch.formats.registry import read_export
from substitch.formats.video_names import VideoIndex, normalize_path
from substitch.repository.repository import Repository
from substitch.storage.assessments import read_assessment
from substitch.storage.digest import compute_file_digest
from substitch.study.config import CONFIG_FILE_NAME, StudyConfig, read_config
from substitch.study.entries import compute_entry_digest, convert_attempt, load_participants
from substitch.study.files import find_entries, find_table, iterate_files
from substitch.study.roster import read_roster
from substitch.study.tips import find_tip_files


@dataclass(frozen=True)
class ParticipantData:
    """One participant's names, videos and files.

    Attributes:
        name: Their name as the study spells it; `names` adds every other spelling of theirs.
        digests: The SHA-256 of each of their videos.
        probable_digests: Of results that have the file name of one of their `missing_videos`.
        video_names: The roster's names for their videos.
        files: The original files that hold their data.
        similar_names: Other participants with a similar name, or with one of the same videos.
    """

    name: str
    names: frozenset[str]
    digests: frozenset[str]
    probable_digests: frozenset[str]
    video_names: frozenset[str]
    missing_videos: tuple[Path, ...]
    files: tuple[Path, ...]
    similar_names: tuple[str, ...]

    def has_name(self, name: str) -> bool:
        """Return whether `name` is one of the participant's."""
        return normalize_person_name(name) in map(normalize_person_name, self.names)


def find_participant_data(
    repository: Repository, surgeon: str, extra_videos: Sequence[Path]
) -> ParticipantData:
    """Return a participant's data. `extra_videos` are videos or assessments outside the study."""
    directory = repository.study_directory
    settings = read_config(
        next(iter(find_entries(directory, CONFIG_FILE_NAME)), directory / CONFIG_FILE_NAME)
    )
    participants = load_participants(repository, settings)
    roster_path = find_table(directory, "recordings")
    uploads, problems = repository.uploads.read_uploads()
    raise_problems(problems)
    entries = read_roster(roster_path).entries if roster_path else []
    entry_digests = [*map(compute_entry_digest, entries), *(upload.digest for upload in uploads)]
    entries += [convert_attempt(upload, directory) for upload in uploads]

    key = participants.get_key(surgeon)
    withdrawals = [
        w
        for w in participants.withdrawals
        if key in map(participants.get_key, (w.surgeon, *w.other_names))
    ]
    study_names = [*(w.surgeon for w in participants.withdrawals), *(e.surgeon for e in entries)]
    study_names = [name for name in dict.fromkeys(study_names) if name]
    names = [w.surgeon for w in withdrawals] + [
        n for n in study_names if participants.get_key(n) == key
    ]
    similar_names = participants.find_similar_names(surgeon, study_names)
    if not key or not (names or extra_videos):
        raise _build_unknown_name_error(surgeon, similar_names or sorted(study_names), directory)
    names = names or [" ".join(surgeon.split())]
    declared_names = (*participants.same, *participants.same.values())
    names += [name for name in declared_names if participants.get_key(name) == key]

    pairs = list(zip(entries, entry_digests, strict=True))
    digests = {
        digest for entry, digest in pairs if digest and participants.get_key(entry.surgeon) == key
    }
    digests.update(map(_identify_video, extra_videos), *(w.videos for w in withdrawals))
    # One of their videos may also be filed under another name.
    matches = [
        e for e, digest in pairs if digest in digests or participants.get_key(e.surgeon) == key
    ]
    similar_names += [e.surgeon for e in matches if participants.get_key(e.surgeon) != key]
    missing_videos = [entry.path for entry in matches if not entry.path.is_file()]
    video_names = {e.name for e in matches if e.row}.union(*(w.video_names for w in withdrawals))
    missing_names = {path.name for path in missing_videos}
    summaries = repository.results.read_summaries() if missing_names else {}
    files = [
        *(path for path in (*(e.path for e in matches), *extra_videos) if path.is_file()),
        *(entry.path.with_suffix(".json") for entry in matches if not entry.row),
        *([roster_path] if roster_path and any(entry.row for entry in matches) else []),
        *_find_label_files(directory, settings.config, video_names),
        *find_tip_files(repository, video_names, digests),
        *map(
            repository.labels.get_history_path,
            sorted(digests & repository.labels.list_labelled_digests()),
        ),
        *repository.find_records(names),
    ]
    return ParticipantData(
        name=names[0],
        names=frozenset(names),
        digests=frozenset(digests),
        probable_digests=frozenset(
            {k[:64] for k, s in summaries.items() if s.video in missing_names}.difference(
                entry_digests
            )
        ),
        video_names=frozenset(video_names),
        missing_videos=tuple(missing_videos),
        files=tuple(files),
        similar_names=tuple(
            n for n in dict.fromkeys(similar_names) if not participants.excludes(surgeon=n)
        ),
    )


def _build_unknown_name_error(surgeon: str, choices: Sequence[str], directory: Path) -> InputError:
    names = format_list([quote_text(name) for name in choices], max_items=30)
    remedy = f"It has {names}. " if names else "Check that this is the study's directory. "
    remedy += "For someone who was only assessed, name each of their videos with --video."
    return InputError(f"The study has no surgeon {quote_text(surgeon)}.", remedy, directory)


def _identify_video(path: Path) -> str:
    """Return the digest of a video, given the file or the directory of its assessment."""
    if (path / "assessment.json").is_file():
        return read_assessment(path / "assessment.json").video_sha256
    if not path.is_file():
        remedy = "Give the video or, if it is deleted, the directory that holds its report."
        raise InputError("This is neither a video nor an assessment.", remedy, path)
    return compute_file_digest(path)


def _find_label_files(
    directory: Path, config: StudyConfig, video_names: Iterable[str]
) -> Iterator[Path]:
    """Yield the label files that label any of `video_names`, or that cannot be read to tell."""
    if not (names := list(video_names)):
        return
    index = VideoIndex(names)
    aliases = [k for k, v in config.video_names.items() if index.find_paths(normalize_path(v))]
    index = VideoIndex([*names, *map(normalize_path, aliases)])
    roots = [path for path in directory.iterdir() if path.stem.lower() == "labels"]
    for root in sorted({*roots, *(directory / name.replace("\\", "/") for name in config.labels)}):
        for path in iterate_files(root) if root.is_dir() else filter(Path.is_file, [root]):
            try:
                if any(
                    index.find_paths(label_set.video) for label_set in read_export(path).label_sets
                ):
                    yield path
            except InputError:
                yield path
