"""The typed training configuration. Presets list only their differences from the defaults."""

from collections.abc import Mapping
from copy import deepcopy
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError
from pydantic_core import ErrorDetails

from substitch.core.errors import InputError, Problem
from substitch.core.settings.base import StrictConfig
from substitch.core.settings.swin import PAPER, PAPER_SMALL, SwinSettings
from substitch.core.settings.temporal import TemporalSettings

PRESETS: dict[str, dict[str, Any]] = {"default": {}, "paper": PAPER, "paper-small": PAPER_SMALL}
_REQUIREMENTS = {
    "greater_than": "> {gt:.10g}",
    "greater_than_equal": ">= {ge:.10g}",
    "less_than": "< {lt:.10g}",
    "less_than_equal": "<= {le:.10g}",
    "multiple_of": "to be a multiple of {multiple_of}",
    "literal_error": "to be {expected}",
    "int_parsing": "to be an integer",
    "int_from_float": "to be an integer",
    "float_parsing": "to be a number",
    "finite_number": "to be finite",
    "bool_parsing": "to be true or false",
}
"""The requirement that each type of pydantic error violates, with fields from its context."""


class Settings(StrictConfig):
    """Every setting that affects the result of training.

    Attributes:
        inner_folds: The maximum number of folds of training surgeons. One network is trained for
            each held-out fold, and post-processing is fitted on their out-of-fold predictions.
        ensemble: Whether the model averages those networks, or uses one trained on all surgeons.
        evidence_hz: The number of independent observations per second that decoding assumes,
            because adjacent frames are correlated.
        rebalance: Decoding divides each class's probability by its frequency to this power.
        forest_inputs: "few" selects among attempt-level metrics during training. "all" uses all of
            them, plus each phase's duration, count, time fraction and ideal rate.
        weights: The path of local pretrained weights, for offline use. It is never serialized.
    """

    preset: str = "default"
    engine: Literal["temporal", "swin"] = "temporal"
    seed: int = Field(default=0, ge=0, lt=2**31)
    inner_folds: int = Field(default=7, ge=2)
    ensemble: bool = True
    evidence_hz: float = Field(default=5.0, gt=0, le=60)
    rebalance: float = Field(default=0.5, ge=0, le=1)
    forest_inputs: Literal["few", "all"] = "few"
    weights: str | None = Field(default=None, exclude=True)
    temporal: TemporalSettings = TemporalSettings()
    swin: SwinSettings = SwinSettings()


def resolve_settings(
    preset: str = "default",
    changes: Mapping[str, object] | None = None,
    *,
    seed: int = 0,
    weights: Path | str | None = None,
) -> Settings:
    """Return `preset` overridden by `changes`, with keys like "inner_folds" or "temporal.fps"."""
    if preset not in PRESETS:
        raise InputError(f"There is no preset {preset!r}.", f"Use one of: {', '.join(PRESETS)}.")
    values: dict[str, Any] = deepcopy(PRESETS[preset]) | {"preset": preset, "seed": seed}
    if weights is not None:
        values["weights"] = str(Path(weights).absolute())
    for name, value in (changes or {}).items():
        section, _, key = name.partition(".")
        if key and isinstance(values.setdefault(section, {}), dict):
            values[section][key] = value
        else:
            values[name] = value
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise InputError.from_problems(map(_describe_error, error.errors())) from error


def _describe_error(detail: ErrorDetails) -> Problem:
    """Return a problem that names the setting, its limit and the rejected value."""
    name, context = ".".join(map(str, detail["loc"])), detail.get("ctx", {})
    remedy = "The settings are listed in docs/settings.md."
    if detail["type"] == "extra_forbidden":
        message = "There is no such setting."
        if closest := get_close_matches(name, _list_setting_names(), 1):
            remedy = f"Did you mean {closest[0]}?"
    elif requirement := _REQUIREMENTS.get(detail["type"]):
        message = f"Expected {name} {requirement.format_map(context)}; got {detail['input']}."
    else:
        message = f"{detail['msg']}; got {detail['input']!r}."
    return Problem(message, remedy, location=f"setting {name}")


def _list_setting_names() -> list[str]:
    names: list[str] = []
    for name, value in Settings().model_dump().items():
        names += [f"{name}.{key}" for key in value] if isinstance(value, dict) else [name]
    return names
