"""The base class of every stored schema."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """An immutable, validated part of a JSON file."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)
