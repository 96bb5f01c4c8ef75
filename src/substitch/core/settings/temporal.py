"""Settings of the default engine."""

from pydantic import Field

from substitch.core.settings.base import StrictConfig


class TemporalSettings(StrictConfig):
    """Frame sampling and training settings of the temporal networks.

    Attributes:
        fps: The frame sampling rate.
        epochs: The number of passes over the labelled frames, for each network.
        max_steps: The upper limit on optimizer steps for each network.
    """

    fps: float = Field(default=5.0, ge=1, le=30)
    epochs: int = Field(default=20, ge=1)
    max_steps: int = Field(default=2000, ge=1)
