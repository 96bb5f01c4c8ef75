"""The region of the frame that a study uses."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Crop:
    """A rectangle, in fractions of the upright frame's size, measured from its top left."""

    left: float = 0.0
    top: float = 0.0
    right: float = 1.0
    bottom: float = 1.0

    def __post_init__(self) -> None:
        if not (0 <= self.left < self.right <= 1 and 0 <= self.top < self.bottom <= 1):
            raise ValueError(
                f"Expected 0 <= left < right <= 1 and 0 <= top < bottom <= 1; got {self}"
            )

    @property
    def width(self) -> float:
        """The width, as a fraction of the frame's."""
        return self.right - self.left

    @property
    def height(self) -> float:
        """The height, as a fraction of the frame's."""
        return self.bottom - self.top


FULL_FRAME = Crop()
