"""Constructing the engine that the settings name."""

from substitch.core.frame_scores import Arrays
from substitch.core.settings import Settings
from substitch.core.timeline import Vocabulary
from substitch.model.engines.base import Engine
lazy from substitch.model.engines.swin.engine import SwinEngine
lazy from substitch.model.engines.temporal.engine import TemporalEngine


def create_engine(
    settings: Settings, vocabulary: Vocabulary, pretrained: Arrays | None = None
) -> Engine:
    """Return the engine `settings.engine`. `pretrained` weights come from a stored model."""
    if settings.engine == "swin":
        return SwinEngine(settings, vocabulary)
    return TemporalEngine(settings, vocabulary, pretrained)
