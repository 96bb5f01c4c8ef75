"""Image operations that imitate a camera and a codec, on (batch, channels, height, width)."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from training.tracker.sampler import Sampler


def create_grid(size: tuple[int, int], device: torch.device) -> Tensor:
    """Return (1, height, width, 2) pixel centres from -1 to 1, for `size` (width, height)."""
    x, y = ((torch.arange(length, device=device) + 0.5) * (2 / length) - 1 for length in size)
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1)[None]


def transform_grid(grid: Tensor, angle_rad: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """Rotate, scale and shift `grid` differently for each image. `shift` is (batch, 2)."""
    aspect_ratio = grid.shape[2] / grid.shape[1]
    cosine, sine = ((scale * value)[:, None, None] for value in (angle_rad.cos(), angle_rad.sin()))
    x, y = grid.unbind(dim=-1)
    rotated = [cosine * x - sine / aspect_ratio * y, sine * aspect_ratio * x + cosine * y]
    return torch.stack(rotated, dim=-1) + shift[:, None, None]


def warp_images(images: Tensor, grid: Tensor, padding_mode: str = "border") -> Tensor:
    """Sample `images` at `grid`."""
    return functional.grid_sample(images, grid, padding_mode=padding_mode, align_corners=False)


def composite_layer(images: Tensor, rgba: Tensor) -> Tensor:
    """Draw premultiplied `rgba` over `images`."""
    return torch.addcmul(rgba[:, :3], images, 1 - rgba[:, 3:])


def blur_images(images: Tensor, factor: int) -> Tensor:
    """Blur by about `factor` pixels, by reducing and enlarging."""
    reduced = functional.avg_pool2d(images, factor)
    reduced = functional.avg_pool2d(reduced, 3, stride=1, padding=1, count_include_pad=False)
    return functional.interpolate(reduced, images.shape[2:], mode="bilinear")


def apply_motion_blur(sampler: Sampler, rgba: Tensor) -> Tensor:
    """Smear some layers along a random direction, or double them as interlacing does."""
    grid = create_grid((rgba.shape[3], rgba.shape[2]), rgba.device)
    extent = sampler.draw_normal(1, 1, 1, 2) * sampler.draw_log_uniform(0.004, 0.04, 1, 1, 1)
    extent = sampler.draw_mixture(0.35, extent, 0.0)
    inner = sampler.draw_mixture(0.4, sampler.draw_uniform(0.7, 1, 1, 1, 1), 0.33)
    total = warp_images(rgba, grid + extent)
    for offset in (inner * extent, -inner * extent, -extent):
        total += warp_images(rgba, grid + offset)
    return total / 4


def sample_illumination(sampler: Sampler, images: Tensor) -> Tensor:
    """Return (batch, 1, height, width) gains: a spotlight, and automatic exposure for `images`."""
    grid = create_grid((images.shape[3], images.shape[2]), sampler.device)
    offsets = grid - sampler.draw_normal(0.25, 1, 1, 2)
    distances = (offsets / sampler.draw_log_uniform(0.6, 2.5, 1, 1, 1)).square().sum(dim=-1)
    spot = (-(distances ** sampler.draw_uniform(0.8, 1.8, 1, 1))).exp()[:, None]
    floor = sampler.draw_uniform(0.03, 0.5, 1, 1, 1)
    gains = floor + (1 - floor) * spot
    level = (images * gains).square().mean(dim=(1, 2, 3), keepdim=True).sqrt()
    return gains * (sampler.draw_uniform(0.27, 0.58, 1, 1, 1) / level).clamp(0.7, 2.3)


def apply_colour_response(sampler: Sampler, *image_batches: Tensor) -> list[Tensor]:
    """Apply the same random white balance, saturation, gamma and haze to each batch."""
    gains = sampler.draw_normal(0.08, 3, 1, 1).exp()
    saturation = sampler.draw_uniform(0.5, 1.25, 1, 1, 1)
    gamma = sampler.draw_log_uniform(0.75, 1.4, 1, 1, 1)
    haze = sampler.draw_mixture(0.5, sampler.draw_uniform(-0.03, 0.13, 1, 1, 1), 0.0) * gains
    outputs = []
    for images in image_batches:
        saturated = images.mean(dim=1, keepdim=True).lerp(images, saturation)
        outputs.append(((saturated * gains).clamp(0, 1) ** gamma * (1 - haze) + haze).clamp(0, 1))
    return outputs


def apply_optics(sampler: Sampler, *image_batches: Tensor) -> list[Tensor]:
    """Apply the same random defocus, sharpening and colour bleeding to each batch."""
    softness = sampler.draw_uniform(-0.5, 1, 1, 1, 1)
    defocus = sampler.draw_mixture(0.25, sampler.draw_uniform(0, 1, 1, 1, 1), 0.0)
    bleeding = sampler.draw_uniform(0, 1, 1, 1, 1)
    outputs = []
    for images in image_batches:
        blurred = blur_images(images, 2)
        images = images.lerp(blur_images(images, 1), softness).lerp(blurred, defocus)
        difference = blurred - images
        outputs.append(images + bleeding * (difference - difference.mean(dim=1, keepdim=True)))
    return outputs


def apply_compression(sampler: Sampler, images: Tensor) -> Tensor:
    """Add sensor noise, and quantize the discrete cosine transform of each 8x8 block."""
    noise = sampler.draw_normal(1, 1, *images.shape[2:]) + 0.5 * torch.randn_like(images)
    images = images + noise * sampler.draw_log_uniform(0.002, 0.022, 1, 1, 1)
    index = torch.arange(8, device=images.device)
    basis = (math.pi / 8 * index[:, None] * (index + 0.5)).cos()
    basis = functional.normalize(basis, dim=1)
    transform = torch.kron(basis, basis)
    blocks = functional.pixel_unshuffle(images, 8).unflatten(1, (3, 64)).flatten(3)
    frequencies = (index[:, None] + index).reshape(64, 1)
    steps = sampler.draw_log_uniform(0.004, 0.06, 1, 1, 1) * (1 + 0.3 * frequencies)
    blocks = transform.T @ ((transform @ blocks / steps).round() * steps)
    blocks = blocks.flatten(1, 2).unflatten(2, (images.shape[2] // 8, -1))
    return functional.pixel_shuffle(blocks, 8).clamp(0, 1)
