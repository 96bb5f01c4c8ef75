"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from substitch.core.errors import InputError

StudyDirectory = Annotated[Path, Argument(metavar="STUDY", help="The study directory.")]
OutputDirectory = Annotated[Path, Option(metavar="DIR", help="The directory for the results.")]
Preset = Annotated[str, Option(help="default, paper or paper-small.")]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Changes = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Override a setting. Repeatable.")
]
Weights = Annotated[
    Path | None, Option(metavar="FILE", help="Pretrained weights, as saved by `substitch weights`.")
]
Encoding = Annotated[
    str | None,
    Option(metavar="NAME", help="The code page of files that are not Unicode, as windows-1250."),
]
UseSlurm = Annotated[bool, Option("--slurm", help="Run the compute jobs on a Slurm cluster.")]
Partition = Annotated[str | None, Option(help="With --slurm: the partition.")]
Gpus = Annotated[int, Option(min=0, help="With --slurm: GPUs for each job.")]
Minutes = Annotated[int, Option(min=1, help="With --slurm: the time limit of each job.")]
Cpus = Annotated[int, Option(min=1, help="With --slurm: CPU cores for each job.")]
MemoryGb = Annotated[int | None, Option(min=1, help="With --slurm: memory for each job.")]


def parse_changes(pairs: list[str] | None) -> dict[str, object]:
    """Parse the NAME=VALUE arguments of `--set`."""
    changes: dict[str, object] = {}
    for pair in pairs or []:
        name, separator, value = pair.partition("=")
        if not separator:
            raise InputError(f"--set {pair} has no value.", "Write it as NAME=VALUE.")
        changes[name.strip()] = value.strip()
    return changes
