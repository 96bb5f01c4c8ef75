"""Upgrades of stored documents to the newest format. Only this module knows the older names."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from substitch.core.frame_scores import Arrays
from substitch.storage.digest import compute_cache_key

type Document = dict[str, Any]

_STAGE_BY_SENTENCE_PREFIX = {
    "The technical score was left out": "score",
    "Calibration, the proficiency verdict and the rating were left out": "calibration",
    "The proficiency verdict was left out": "level",
    "The rating was left out": "rating",
}

# Model format 2 only added the setting `swin.extra_clips`, so formats 1 and 2 share all of these.
_LEGACY_FEATURE_VERSIONS = {"temporal": 2, "swin": 1}
_POSTPROCESSOR_KEYS = {
    "familiarity": "detector",
    "panels": "proficiency_models",
    "spans": "reference_ranges",
}
_DECODER_KEYS = {
    "follows": "transition_matrix",
    "mean_s": "mean_duration_s",
    "favour": "log_prior_offset",
}
_DETECTOR_KEYS = {
    "palettes": "histograms",
    "reach": "max_histogram_distance",
    "least_contrast": "min_contrast",
    "least_change": "min_changed_fraction",
    "least_certainty": "min_confidence",
}
_PROFICIENCY_KEYS = {
    "inputs": "feature_names",
    "norms": "task_medians",
    "sharpness": "logit_scale",
    "least_doubt": "probability_floor",
}
_TEMPORAL_MODULES = {"picture": "frame_encoder", "squeeze": "projection"}
_STEM_TENSORS = {"mixture": "projection"}


def migrate_assessment(document: Document) -> Document:
    """Return an assessment.json with the keys that were added within format 1."""
    card = document.get("model")
    return document | {"model": _migrate_card(card)} if card else document


def migrate_model_manifest(document: Document) -> Document:
    """Return a model.json in format 3. Its `id` is empty if `migrate_model_weights` computes it."""
    if document["format_version"] >= 3:
        return document
    settings = document["settings"]
    parameters = _rename_keys(document["judge"], _POSTPROCESSOR_KEYS)
    parameters["stitch_rule"] = 1
    parameters["decoder"] = _rename_keys(parameters["decoder"], _DECODER_KEYS)
    parameters["detector"] = _rename_keys(parameters["detector"], _DETECTOR_KEYS)
    parameters["proficiency_models"] = {
        kind: _rename_keys(values, _PROFICIENCY_KEYS)
        for kind, values in parameters["proficiency_models"].items()
    }
    return {key: value for key, value in document.items() if key != "judge"} | {
        "format_version": 3,
        "id": "",
        "feature_version": _LEGACY_FEATURE_VERSIONS[settings["engine"]],
        "card": _migrate_card(document["card"]),
        # A model that does not name `extra_clips` was calibrated without them.
        "settings": settings | {"swin": {"extra_clips": 0} | settings["swin"]},
        "postprocessor": parameters,
    }


def migrate_model_weights(
    document: Document, members: Sequence[Arrays], pretrained: Arrays
) -> tuple[str, tuple[Arrays, ...], Arrays]:
    """Return a stored model's id, and its `members` and `pretrained` under current tensor names.

    Args:
        document: The model.json as stored, before `migrate_model_manifest`.
        members: The tensors of each network file.
        pretrained: The tensors of the encoder file.
    """
    if document["format_version"] >= 3:
        return document["id"], tuple(members), pretrained
    # The id of formats 1 and 2 depends on the sort order of the old names, so it comes first.
    digest = hashlib.sha256()
    for arrays in (*members, pretrained):
        for name in sorted(arrays):
            digest.update(arrays[name].tobytes())
    crop = {edge: float(value) for edge, value in document["crop"].items()}
    model_id = compute_cache_key(digest.hexdigest(), document["judge"], crop)[:12]
    if document["settings"]["engine"] == "temporal":
        members = [_rename_modules(member) for member in members]
    return model_id, tuple(members), _rename_keys(pretrained, _STEM_TENSORS)


def migrate_metric_label(label: str) -> str:
    """Return the current wording of a stored `FeatureContribution.label`."""
    if label == "Moves that were ideal":
        return "Average chance that a move was ideal"
    return re.sub(r"^Ideal (.+)", r"Average chance that \1 was ideal", label)


def _migrate_card(card: Document) -> Document:
    stages = [
        stage
        for sentence in card.get("left_out", ())
        for prefix, stage in _STAGE_BY_SENTENCE_PREFIX.items()
        if sentence.startswith(prefix)
    ]
    return {"left_out_stages": stages} | card


def _rename_keys(values: Mapping[str, Any], new_names: Mapping[str, str]) -> Document:
    return {new_names.get(key, key): value for key, value in values.items()}


def _rename_modules(state: Arrays) -> Arrays:
    renamed = {}
    for name, tensor in state.items():
        module, dot, suffix = name.partition(".")
        renamed[_TEMPORAL_MODULES.get(module, module) + dot + suffix] = tensor
    return renamed
