"""The page's background jobs. They run in worker processes, and call the commands' functions."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from substitch.analysis.residents import AssessmentInputs
from substitch.core.attempt import AttemptRecord
from substitch.core.crop import Crop
from substitch.model.inference import AssessedVideo, assess_video
from substitch.model.serialization import load_model
from substitch.repository.repository import Repository
from substitch.storage import cache
from substitch.storage.digest import compute_cache_key
from substitch.video.encode import transcode_preview
from substitch.video.source import Video
lazy from substitch.workflows.check import check
lazy from substitch.workflows.evaluate import evaluate
lazy from substitch.workflows.train import train
lazy from substitch.workflows.withdraw import withdraw


@dataclass(frozen=True)
class TrainingOptions:
    """The options of `train` and `evaluate`, for runs started from the page."""

    preset: str = "default"
    seed: int = 0
    changes: dict[str, object] = field(default_factory=dict)
    weights: Path | None = None


def get_preview_path(digest: str, crop: Crop, *, limit_size: bool = True) -> Path:
    """Return the cache path of a video's H.264 preview."""
    name = f"preview-{compute_cache_key(crop, limit_size)}"
    return cache.get_video_entry(digest, name) / "footage.mp4"


def execute_job(study_directory: Path, handler: Callable[[Repository], object]) -> None:
    """Call `handler`, then delete what it derived from anyone who withdrew in the meantime."""
    repository = Repository(study_directory)
    earlier = repository.participants.read_withdrawals().withdrawn
    handler(repository)
    for withdrawal in set(repository.participants.read_withdrawals().withdrawn).difference(earlier):
        withdraw(study_directory, withdrawal.surgeon)


def run_study_command(kind: str, options: TrainingOptions, repository: Repository) -> None:
    """Run "check", "train" or "evaluate", with its output in the repository."""
    if kind == "check":
        check(repository.study_directory)
    elif kind == "train":
        train(repository.study_directory, repository.models.model_directory, **asdict(options))
        repository.models.select_page_model()
    else:
        evaluate(
            repository.study_directory, repository.models.evaluation_directory, **asdict(options)
        )


def assess_attempt(
    attempt: AttemptRecord, inputs: AssessmentInputs, model_directory: Path, repository: Repository
) -> None:
    """Store an attempt's assessment and tracks, and cache its preview."""
    model, tracker_weights = load_model(model_directory), repository.tracker.read_weights()
    preview_path = get_preview_path(attempt.digest, model.crop)

    def assess(path: Path | None) -> AssessedVideo:
        return assess_video(
            attempt.path,
            model,
            task=attempt.task,
            operator=attempt.surgeon,
            is_operator_seen=inputs.is_operator_seen,
            preview_path=path,
            tracker_weights=tracker_weights,
        )

    # The first call transcodes from the model's own decode, and caches the scores and tracks.
    cache.get_or_build(preview_path.parent, lambda _: assess(preview_path))
    result = assess(None)
    assessment = result.assessment.model_copy(update={"video": attempt.name})
    repository.results.write_tracks(assessment.attempt, result.tracks, result.crop)
    repository.results.write_result(assessment, inputs)


def build_preview(video: Video, preview_path: Path, limit_size: bool, _: Repository) -> None:
    """Cache a video's preview at `preview_path`."""

    def transcode(_: Path) -> None:
        with transcode_preview(video, preview_path, limit_size=limit_size) as source:
            for _frame in source.iterate_frames(1, (16, 16)):  # iterating reports the progress
                pass

    cache.get_or_build(preview_path.parent, transcode)
