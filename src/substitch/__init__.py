"""Assess robotic suturing from video.

Each subcommand of `substitch` is a function of this package. The imports are lazy, so importing
the package does not load PyTorch.
"""

from substitch.core.version import __version__ as __version__
lazy from substitch.core.errors import InputError, SubstitchError
lazy from substitch.jobs.job import Slurm
lazy from substitch.model.model import Model
lazy from substitch.model.serialization import load_model
lazy from substitch.web.server import serve
lazy from substitch.workflows.assess import assess
lazy from substitch.workflows.check import check
lazy from substitch.workflows.demo import demo
lazy from substitch.workflows.evaluate import evaluate
lazy from substitch.workflows.import_jigsaws import import_jigsaws
lazy from substitch.workflows.init import init
lazy from substitch.workflows.labels import labels
lazy from substitch.workflows.train import train
lazy from substitch.workflows.weights import fetch_weights
lazy from substitch.workflows.withdraw import withdraw

__all__ = [
    "InputError",
    "Model",
    "Slurm",
    "SubstitchError",
    "assess",
    "check",
    "demo",
    "evaluate",
    "fetch_weights",
    "import_jigsaws",
    "init",
    "labels",
    "load_model",
    "serve",
    "train",
    "withdraw",
]
