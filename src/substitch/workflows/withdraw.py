"""`withdraw`: excluding a participant from a study, and deleting what was derived from them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from substitch.core.errors import InputError
from substitch.evaluation.splits import SavedFolds
from substitch.model.serialization import find_models_trained_on, load_model
from substitch.repository.repository import Repository
from substitch.storage import cache
from substitch.storage.atomic import delete_path
from substitch.storage.output_registry import delete_output, find_missing_outputs, find_outputs
from substitch.study.files import resolve_study_directory
from substitch.study.participant_data import ParticipantData, find_participant_data


@dataclass(frozen=True)
class WithdrawalReceipt:
    """The outcome of a withdrawal.

    Attributes:
        surgeon: The participant's name, as the study spells it.
        deleted: The results, drafts, job messages, cache entries and output files deleted.
        kept: Every known file that still holds their data: their videos and labels, the study's
            tables and records, and output files that were edited or could not be deleted.
        models: The models that were trained on them, which need retraining.
        similar_names: Other participants who may be the same person, and were not withdrawn.
        unidentified_videos: Their videos that are missing, so that derived data may remain.
        moved_outputs: Where their results were written, if those were since moved or deleted.
    """

    surgeon: str
    deleted: tuple[Path, ...]
    kept: tuple[Path, ...]
    models: tuple[Path, ...]
    similar_names: tuple[str, ...]
    unidentified_videos: tuple[Path, ...]
    moved_outputs: tuple[Path, ...]

    @property
    def deleted_count(self) -> int:
        """The number of files and cache entries deleted."""
        return len(self.deleted)


def withdraw(
    study: Path | str, surgeon: str, *, videos: Iterable[Path | str] = ()
) -> WithdrawalReceipt:
    """Exclude a participant from a study, and delete the data derived from their videos.

    The original files are not modified. It works on a study with errors, and is idempotent.

    Args:
        study: The study directory.
        surgeon: Their name or code.
        videos: Their videos that were only assessed, or the directories of those assessments.
            With these, the study need not list the surgeon.

    Raises:
        InputError: If the study has no such surgeon, or is read-only. Nothing is then changed.
    """
    repository = Repository(resolve_study_directory(study))
    data = find_participant_data(repository, surgeon, [Path(path) for path in videos])
    if repository.is_read_only:
        raise InputError(
            "The study is read-only, so the withdrawal cannot be recorded.",
            "Run this as a user who may write to its directory.",
            repository.study_directory,
        )
    # Recorded first, so that the participant is excluded even if deletion is interrupted.
    repository.participants.add_withdrawal(
        data.name, data.digests, other_names=data.names - {data.name}, video_names=data.video_names
    )
    repository.participants.block_videos(data.digests)
    digests = data.digests | data.probable_digests
    moved_outputs = find_missing_outputs(digests)
    deleted = [*repository.delete_derived_files(d) for d in sorted(digests)]
    deleted += repository.delete_job_messages(data.names | data.video_names)
    kept = [*data.files, repository.participants.withdrawals_path]
    kept += [*repository.find_derived_files(digest) for digest in digests]
    for directory in repository.models.list_evaluations():
        if _includes_participant(directory, data):
            kept += (remaining_files := delete_path(directory))
            deleted += [] if remaining_files else [directory]
    for directory in find_outputs(digests):
        deleted_files, remaining_files = delete_output(directory)
        deleted += deleted_files
        kept += remaining_files
    deleted += cache.evict_videos(digests) + cache.delete_slurm_logs()
    kept += cache.find_video_entries(digests)
    models = {*find_models_trained_on(digests), *_find_study_models(repository, data)}
    return WithdrawalReceipt(
        data.name,
        tuple(deleted),
        tuple(dict.fromkeys(kept)),
        tuple(sorted(models)),
        data.similar_names,
        data.missing_videos,
        tuple(moved_outputs),
    )


def _includes_participant(evaluation: Path, data: ParticipantData) -> bool:
    """Return whether an evaluation may contain a participant's predictions."""
    try:
        folds = SavedFolds.model_validate_json((evaluation / "folds.json").read_bytes()).folds
    except OSError, ValueError:
        return True
    return any(map(data.has_name, folds))


def _find_study_models(repository: Repository, data: ParticipantData) -> Iterator[Path]:
    """Yield the models trained or served with this study that learnt from a participant."""
    for directory in repository.models.list_used_directories():
        with suppress(InputError):  # moved or deleted since
            model = load_model(directory)
            if (
                not model.provenance.all_videos.isdisjoint(data.digests)
                or any(map(model.was_trained_on_surgeon, data.names))
                or any(map(data.has_name, repository.models.list_surgeons(model.id)))
            ):
                yield directory.resolve()
