"""The base class of every group of settings."""

from pydantic import BaseModel, ConfigDict


class StrictConfig(BaseModel):
    """Immutable settings that reject unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
