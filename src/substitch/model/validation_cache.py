"""Passes cross-validated metrics from `evaluate` to the card of the model that `train` saves."""

from pathlib import Path

from substitch.core.assessment import ValidationMetrics
from substitch.core.settings import Settings
from substitch.core.version import __version__
from substitch.model.training import compute_engine_key
from substitch.storage import cache
from substitch.storage.atomic import write_file
from substitch.storage.digest import compute_cache_key
from substitch.study.records import Study


def _get_metrics_path(study: Study, settings: Settings) -> Path:
    recordings = sorted(
        compute_cache_key(r.video.digest, r.surgeon, r.task, r.level, r.rating, r.timeline)
        for r in study.recordings
    )
    method = compute_engine_key(settings, study.vocabulary), settings.model_dump(exclude={"seed"})
    key = compute_cache_key(__version__, method, study.crop, recordings)
    return cache.get_area_directory("figures") / key / "metrics.json"


def save_validation_metrics(study: Study, settings: Settings, metrics: ValidationMetrics) -> None:
    """Cache the `metrics` of `settings` on the held-out surgeons of `study`."""
    write_file(_get_metrics_path(study, settings), metrics.model_dump_json())


def load_validation_metrics(study: Study, settings: Settings) -> ValidationMetrics | None:
    """Return the latest metrics of exactly this `study` and `settings`, with any seed."""
    path = _get_metrics_path(study, settings)
    try:
        return ValidationMetrics.model_validate_json(path.read_bytes())
    except OSError, ValueError:
        return None
