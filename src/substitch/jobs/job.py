"""A job, and the Slurm resources to request for it."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    """A picklable, idempotent `function` that writes files, and its `name` for error messages."""

    name: str
    function: Callable[[], object]


@dataclass(frozen=True)
class Slurm:
    """The resources to request for each Slurm job. The cache must be on a shared file system."""

    partition: str | None = None
    gpus: int = 1
    minutes: int = 240
    cpus: int = 4
    memory_gb: int | None = None
