"""Adapts the tracker to a bench from a few frames in which a user has marked the tips."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn import functional

from substitch.motion.tracker import losses
from substitch.motion.tracker.background import BackgroundEstimator, Frame, FrameBlock, reduce_frame
from substitch.motion.tracker.inference import locate_tips, read_shafts, refine_detections
from substitch.motion.tracker.network import FRAME_SIZE, TrackerNetwork, stack_frames
from substitch.motion.tracker.weights import TrackerWeights, load_packaged_weights

MIN_MARKED_FRAME_COUNT = 6

_FOLD_COUNT = 3
_BATCH_SIZE = 8
_LEARNING_RATE = 4e-4
_MAX_ERROR = 0.1
"""Errors are capped at this fraction of the width, which is also the cost of a missed tip."""


@dataclass(frozen=True, eq=False)
class MarkedFrame:
    """A frame with its marks, as `collect_marked_frames` returns it.

    Attributes:
        frame: uint8 RGB, at `FRAME_SIZE`.
        background: uint8 RGB, as the tracker estimates it for this frame.
        tips: (2, 2) left and right tips as fractions of the frame, NaN for a tip not in view.
        aspect_ratio: The width over the height of the video.
    """

    frame: Frame
    background: Frame
    tips: NDArray[np.float32]
    aspect_ratio: float


@dataclass(frozen=True)
class FineTuningResult:
    """The outcome of `fine_tune_weights`.

    Errors are means over marks that were held out of training, as fractions of the frame's width.
    Each is capped at 0.1, which is also the cost of missing a tip or of finding an absent one.

    Attributes:
        weights: The new weights if `is_improved`, and otherwise the initial ones.
        error_before: The error of the initial weights.
        error_after: The error after fine-tuning, whether or not it was kept.
        mark_count: The number of marked tips.
    """

    weights: TrackerWeights
    error_before: float
    error_after: float
    mark_count: int

    @property
    def is_improved(self) -> bool:
        """Whether fine-tuning reduced the held-out error."""
        return self.error_after < self.error_before


def collect_marked_frames(
    frames: Iterable[Frame], marks: Mapping[int, ArrayLike], aspect_ratio: float
) -> list[MarkedFrame]:
    """Pick the marked frames out of a video, in time order.

    Args:
        frames: The whole video, as `TipTracker.add_frame` takes it.
        marks: For each marked frame's index, the value of `MarkedFrame.tips`.
        aspect_ratio: The width over the height of the video.

    Raises:
        ValueError: If a mark is malformed, or its index is not in the video.
    """
    tips = {index: np.array(points, np.float32) for index, points in marks.items()}
    for index, points in tips.items():
        if points.shape != (2, 2) or (np.abs(points - 0.5) > 0.5).any():
            raise ValueError(
                f"Expected two (x, y) fractions or NaN in marks[{index}]; got {points.tolist()}."
            )
    marked_frames = []
    pairs = ((frame, block.background) for block in _read_blocks(frames) for frame in block.frames)
    for index, (frame, background) in enumerate(pairs):
        if index in tips:
            marked_frames.append(
                MarkedFrame(frame.copy(), background, tips.pop(index), aspect_ratio)
            )
        if not tips:
            break
    if tips:
        raise ValueError(f"The frame indices {sorted(tips)} in `marks` are not in the video.")
    return marked_frames


def _read_blocks(frames: Iterable[Frame]) -> Iterator[FrameBlock]:
    estimator = BackgroundEstimator()
    for frame in frames:
        yield from estimator.add_frame(frame)
    yield from estimator.finish()


def fine_tune_weights(
    marked_frames: Sequence[MarkedFrame],
    weights: TrackerWeights | None = None,
    *,
    seed: int = 0,
    step_count: int = 120,
    report_progress: Callable[[float], None] | None = None,
) -> FineTuningResult:
    """Measure fine-tuning by cross-validation, and apply it with all marks only if it helps.

    Args:
        marked_frames: At least `MIN_MARKED_FRAME_COUNT` frames, in time order within each video.
        weights: The initial weights. By default, the packaged weights.
        seed: Seeds the batches and their augmentation.
        step_count: Optimizer steps in each of the four training runs.
        report_progress: Called after each step with the fraction of the work that is done.

    Raises:
        ValueError: If too few frames have a marked tip.
    """
    is_marked = np.array([~np.isnan(m.tips).any(axis=1) for m in marked_frames]).reshape(-1, 2)
    if (usable_count := int(is_marked.any(axis=1).sum())) < MIN_MARKED_FRAME_COUNT:
        raise ValueError(
            f"Expected at least {MIN_MARKED_FRAME_COUNT} frames with a marked tip; "
            f"got {usable_count}."
        )
    weights = weights or load_packaged_weights()
    initial = weights.build_network()

    def train_run(run_index: int, examples: Sequence[MarkedFrame]) -> TrackerNetwork:
        network = copy.deepcopy(initial)
        for step_index in _train_network(network, initial, examples, step_count):
            if report_progress:
                report_progress((run_index + (step_index + 1) / step_count) / (_FOLD_COUNT + 1))
        return network

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        # Folds are contiguous, so that near-duplicate frames are held out together.
        folds = np.array_split(np.arange(len(marked_frames)), _FOLD_COUNT)
        errors_after = []
        for fold_index, fold in enumerate(folds):
            start, end = int(fold[0]), int(fold[-1]) + 1
            network = train_run(fold_index, [*marked_frames[:start], *marked_frames[end:]])
            errors_after += _measure_errors(network, marked_frames[start:end])
        error_before = float(np.mean(_measure_errors(initial, marked_frames)))
        error_after = float(np.mean(errors_after))
        if error_after < error_before:
            weights = TrackerWeights.from_network(train_run(_FOLD_COUNT, marked_frames))
    return FineTuningResult(weights, error_before, error_after, int(is_marked.sum()))


@torch.inference_mode()
def _measure_errors(network: TrackerNetwork, marked_frames: Sequence[MarkedFrame]) -> list[float]:
    """Return the error for each tip that is marked or predicted, from its frame alone."""
    errors = []
    for marked in marked_frames:
        block = FrameBlock(marked.frame[None], reduce_frame(marked.frame)[None], marked.background)
        located = locate_tips(network.locator, block)
        posteriors = located.tip_logits.softmax(dim=2).numpy()
        found = refine_detections(network.refiner, block, posteriors, located.shaft_maps)
        tips = np.where(found.absences[0, :, None] < 0.5, found.tips[0] / FRAME_SIZE, np.nan)
        distances = np.linalg.norm((tips - marked.tips) / (1, marked.aspect_ratio), axis=1)
        is_scored = ~(np.isnan(tips).any(axis=1) & np.isnan(marked.tips).any(axis=1))
        errors += np.fmin(distances, _MAX_ERROR)[is_scored].tolist()
    return errors


def _collate_frames(marked_frames: Sequence[MarkedFrame]) -> tuple[Tensor, Tensor, Tensor]:
    """Return batches of frames, backgrounds, and tips as fractions."""
    frames, backgrounds, tips = (
        torch.from_numpy(np.stack(arrays))
        for arrays in zip(*((m.frame, m.background, m.tips) for m in marked_frames), strict=True)
    )
    return frames.permute(0, 3, 1, 2).float(), backgrounds.permute(0, 3, 1, 2).float(), tips


def _train_network(
    network: TrackerNetwork,
    initial: TrackerNetwork,
    marked_frames: Sequence[MarkedFrame],
    step_count: int,
) -> Iterator[int]:
    """Train `network` in place, and yield the index of each finished step."""
    optimizer = torch.optim.Adam(network.parameters(), _LEARNING_RATE)
    for step_index in range(step_count):
        indices = torch.randint(len(marked_frames), (_BATCH_SIZE,)).tolist()
        batch = _augment_batch(*_collate_frames([marked_frames[index] for index in indices]))
        schedule = math.sin(math.pi * (step_index + 0.5) / step_count)
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * schedule
        optimizer.zero_grad()
        _compute_loss(network, initial, *batch).backward()
        optimizer.step()
        yield step_index


def _augment_batch(
    frames: Tensor, backgrounds: Tensor, tips: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Apply a random affine transform and colour gain to each example."""
    count = len(frames)
    linear = torch.eye(2) * (0.12 * torch.randn(count, 1, 1)).exp() + 0.06 * torch.randn(
        count, 2, 2
    )
    shift = 0.12 * torch.randn(count, 2, 1)
    gains = (0.15 * torch.randn(count, 1, 1, 1) + 0.04 * torch.randn(count, 3, 1, 1)).exp()

    def transform_images(images: Tensor) -> Tensor:
        matrices = torch.cat([linear, shift], dim=2)
        grid = functional.affine_grid(matrices, list(images.shape), align_corners=False)
        warped = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
        return warped.mul_(gains).clamp_(0, 255)

    moved_tips = (linear.inverse() @ (2 * tips.mT - 1 - shift)).mT / 2 + 0.5
    return transform_images(frames), transform_images(backgrounds), moved_tips


def _compute_loss(
    network: TrackerNetwork,
    initial: TrackerNetwork,
    frames: Tensor,
    backgrounds: Tensor,
    tip_fractions: Tensor,
) -> Tensor:
    """Fit the tips to the marks, and hold the outputs that have no marks to those of `initial`."""
    is_visible = ((tip_fractions - 0.5).abs() <= 0.5).all(dim=2)
    tips = tip_fractions.nan_to_num(0.5) * torch.tensor(FRAME_SIZE)
    stacks = stack_frames(frames, backgrounds)
    with torch.no_grad():
        initial_located = initial.locator(stacks)
        shaft_angles_rad, radii_px = read_shafts(initial_located.shaft_maps, tips)
        windows = losses.sample_crop_windows(tips, shaft_angles_rad, radii_px)
        crops = windows.sample_stacks(frames, backgrounds)
        initial_refined = initial.refiner(crops)
    located, refined = network.locator(stacks), network.refiner(crops)
    refiner_loss = losses.compute_refiner_loss(refined, windows.convert_to_crop(tips).flatten(0, 1))
    return (
        losses.compute_locator_loss(located.tip_logits, tips, radii_px, is_visible).mean()
        + (refiner_loss * is_visible.flatten()).mean()
        + 6
        * functional.binary_cross_entropy_with_logits(
            located.mask_logits, initial_located.mask_logits.sigmoid()
        )
        + 3 * functional.l1_loss(located.shaft_maps, initial_located.shaft_maps)
        + functional.l1_loss(refined.wrists, initial_refined.wrists)
        + functional.l1_loss(refined.jaw_opening_rad, initial_refined.jaw_opening_rad)
    )
