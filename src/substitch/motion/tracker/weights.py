"""The tracker's weights as an immutable value."""

import hashlib
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from typing import Self

import safetensors.torch
import torch
from safetensors import SafetensorError

from substitch.motion.tracker.network import TrackerNetwork

REVISION = 4
"""Increment this when a change to the code alters the tracks that given weights produce."""


@dataclass(frozen=True)
class TrackerWeights:
    """The weights of a `TrackerNetwork`. `data` is the contents of a safetensors file."""

    data: bytes = field(repr=False)

    @classmethod
    def from_network(cls, network: TrackerNetwork) -> Self:
        """Serialize `network` in half precision."""
        tensors = {name: value.half().contiguous() for name, value in network.state_dict().items()}
        return cls(safetensors.torch.save(tensors))

    @property
    def digest(self) -> str:
        """A SHA-256 of the weights and of the tracker's `REVISION`, for cache keys."""
        return hashlib.sha256(b"%d:%b" % (REVISION, self.data)).hexdigest()

    def build_network(self) -> TrackerNetwork:
        """Return a new network on the CPU.

        Raises:
            ValueError: If `data` is not a safetensors file of this architecture.
        """
        # Initialization would otherwise advance the caller's random state.
        with torch.random.fork_rng(devices=[]):
            network = TrackerNetwork()
        try:
            network.load_state_dict(safetensors.torch.load(self.data))
        except (SafetensorError, RuntimeError) as error:
            raise ValueError(f"Expected the tracker's weights in `data`: {error}") from error
        return network.to(memory_format=torch.channels_last).eval()


@cache
def load_packaged_weights() -> TrackerWeights:
    """Return the weights that ship in the package."""
    return TrackerWeights((resources.files(__package__) / "weights.safetensors").read_bytes())
