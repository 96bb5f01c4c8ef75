"""A wristed instrument with random proportions and finish.

The mean proportions are those of an 8 mm robotic needle driver: a shaft, a proximal clevis that
holds the pitch joint, a distal clevis that holds the yaw joint, and two jaws. Lengths are in
shaft radii.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from training.tracker.sampler import Sampler
from training.tracker.solids import Part, Pose, create_material

_Y_AXIS, _Z_AXIS = 1, 2


@dataclass(frozen=True)
class Finish:
    """Colours and gloss, which the instruments of one scene share."""

    shaft_colour: Tensor
    shaft_gloss: Tensor
    metal_colour: Tensor
    metal_gloss: Tensor
    roughness: Tensor


@dataclass(frozen=True)
class Instrument:
    """One instrument in each scene.

    Attributes:
        solids: (scene_count, solid_count, 21).
        tip: At the midpoint of the jaw tips, with x along the jaws and z along their hinge.
        wrist: At the pitch joint, with x along the shaft.
        jaw_opening_rad: (scene_count,) angle between the jaws.
    """

    solids: Tensor
    tip: Pose
    wrist: Pose
    jaw_opening_rad: Tensor


def sample_finish(sampler: Sampler) -> Finish:
    """Draw mostly dark shafts, and metal that ranges from nearly black to bright."""
    shaft_level = sampler.draw_mixture(
        0.05, sampler.draw_uniform(0.3, 0.8, 1), sampler.draw_log_uniform(0.04, 0.33, 1)
    )
    return Finish(
        shaft_colour=shaft_level * sampler.draw_normal(0.09, 3).exp(),
        shaft_gloss=sampler.draw_log_uniform(0.004, 0.2),
        metal_colour=sampler.draw_log_uniform(0.17, 1.0, 1) * sampler.draw_normal(0.05, 3).exp(),
        metal_gloss=sampler.draw_log_uniform(0.15, 1.8),
        roughness=sampler.draw_uniform(0.03, 0.4),
    )


def build_instrument(
    sampler: Sampler, tips: Tensor, directions: Tensor, finish: Finish, parts: tuple[Part, Part]
) -> Instrument:
    """Build instruments in random joint configurations.

    Args:
        sampler: The source of random values.
        tips: (scene_count, 3) positions of the tips.
        directions: (scene_count, 3) directions of the shafts, toward the wrists.
        finish: The instruments' appearance.
        parts: The labels of the shaft and of everything distal to it.
    """
    link_length = sampler.draw_uniform(1.4, 2.4)
    jaw_length = sampler.draw_mixture(
        0.12, sampler.draw_uniform(2.8, 5), sampler.draw_uniform(1.8, 2.9)
    )
    opening_rad = sampler.draw_mixture(
        0.5, sampler.draw_uniform(0, 1.15), sampler.draw_uniform(0, 0.06)
    )
    pitch_rad, yaw_rad = sampler.draw_normal(0.65, 2).clamp(-1.45, 1.45).unbind(dim=1)

    wrist = Pose.from_direction(torch.zeros_like(tips), directions)
    link = wrist.rotate(_Y_AXIS, pitch_rad)
    hinge = link.translate(link_length).rotate(_Z_AXIS, yaw_rad)
    tip = hinge.translate(jaw_length * (opening_rad / 2).cos())
    offset = tips - tip.origin
    wrist, link, hinge, tip = (
        Pose(pose.origin + offset, pose.axes) for pose in (wrist, link, hinge, tip)
    )

    builder = _PartBuilder(sampler, finish, *parts)
    solids = [
        *builder.build_shaft(wrist, length=3 * tips[:, 2]),
        *builder.build_link(link, link_length),
        *builder.build_jaws(hinge, jaw_length, opening_rad),
    ]
    return Instrument(torch.cat(solids, dim=1), tip, wrist, opening_rad)


@dataclass(frozen=True)
class _PartBuilder:
    sampler: Sampler
    finish: Finish
    shaft_part: Part
    head_part: Part

    def sample_metal(self, brightness: float = 1.0, gloss: float = 1.0) -> Tensor:
        variation = self.sampler.draw_normal(0.25, 1).exp()
        return create_material(
            self.finish.metal_colour * brightness * variation,
            metalness=self.sampler.draw_uniform(0.5, 1),
            gloss=self.finish.metal_gloss * gloss * self.sampler.draw_log_uniform(0.4, 1.5),
            roughness=self.finish.roughness,
            part=self.head_part,
        )

    def build_shaft(self, wrist: Pose, length: Tensor) -> list[Tensor]:
        """Build the shaft, and the proximal clevis with its pulleys, pin and cables."""
        draw_uniform, finish = self.sampler.draw_uniform, self.finish
        colour = finish.shaft_colour * self.sampler.draw_normal(0.15, 1).exp()
        sheath = create_material(
            colour, draw_uniform(0, 0.3), finish.shaft_gloss, draw_uniform(0, 0.08), self.shaft_part
        )
        metal, bright_metal = self.sample_metal(0.8), self.sample_metal(1.5, gloss=2)
        collar = self.sampler.draw_mixture(0.35, sheath, self.sample_metal(0.7, gloss=0.4))
        ear_length, collar_length = draw_uniform(0.7, 1.3), draw_uniform(0.3, 1.6)
        collar_radius, ear_width = draw_uniform(0.85, 1.02), draw_uniform(0.5, 0.8)
        solids = [
            wrist.translate(-ear_length - collar_length - length / 2).create_solid(
                (length / 2, 1.0, 1.0), sheath
            ),
            wrist.translate(-ear_length - collar_length / 2).create_solid(
                (collar_length / 2, collar_radius, collar_radius),
                collar,
                taper=draw_uniform(0, 0.2),
            ),
            wrist.create_solid((0.17, 0.92, 0.17), bright_metal, _Y_AXIS),
            wrist.translate(-0.3).create_solid(
                (draw_uniform(0.6, 1.1), 0.5, draw_uniform(0.5, 0.8)),
                self.sample_metal(0.4),
                _Y_AXIS,
            ),
        ]
        for side in (-1, 1):
            ear = wrist.translate(-0.45 * ear_length, 0.66 * side)
            cable = wrist.translate(-0.5, draw_uniform(-0.4, 0.4), 0.72 * side)
            solids += [
                ear.create_solid(
                    (0.45 * ear_length + 0.55, 0.29, ear_width), metal, taper=0.3, roundness=0.65
                ),
                cable.create_solid((draw_uniform(0.3, 0.8), 0.08, 0.08), bright_metal),
            ]
        return solids

    def build_link(self, link: Pose, length: Tensor) -> list[Tensor]:
        """Build the distal clevis: two oval cheeks, with a core, pulleys and a pin between them."""
        draw_uniform = self.sampler.draw_uniform
        metal, bright_metal = self.sample_metal(), self.sample_metal(1.5, gloss=2)
        width, spacing = draw_uniform(0.6, 0.92), draw_uniform(0.4, 0.6)
        thickness, roundness = draw_uniform(0.2, 0.36), draw_uniform(0.7, 1)
        solids = [
            link.translate(0.4 * length).create_solid(
                (0.5 * length, draw_uniform(0.45, 0.75), 0.62),
                self.sample_metal(0.6),
                roundness=0.5,
            ),
            link.translate(length).create_solid(
                (0.2, 0.2, spacing + thickness), bright_metal, _Z_AXIS
            ),
        ]
        for side in (-1, 1):
            cheek = link.translate(0.6 * length + 0.2, 0.0, spacing * side)
            cable = link.translate(0.55 * length, 0.68 * side, draw_uniform(-0.3, 0.3))
            solids += [
                cheek.create_solid(
                    (0.4 * length + 0.45, width, thickness), metal, roundness=roundness
                ),
                cable.create_solid((0.4 * length, 0.08, 0.08), bright_metal),
            ]
        return solids

    def build_jaws(self, hinge: Pose, length: Tensor, opening_rad: Tensor) -> list[Tensor]:
        """Build two tapered jaws, each with a pulley at the hinge."""
        draw_uniform = self.sampler.draw_uniform
        metal, pulley_metal = self.sample_metal(1.1, gloss=1.3), self.sample_metal(0.7)
        thickness, width = draw_uniform(0.15, 0.27), draw_uniform(0.2, 0.4)
        taper, pulley_radius = draw_uniform(0.25, 0.8), draw_uniform(0.45, 0.7)
        splay = draw_uniform(0.4, 1.1) * thickness
        solids = []
        for side in (-1, 1):
            jaw = hinge.rotate(_Z_AXIS, side * opening_rad / 2)
            solids += [
                jaw.translate(length / 2, side * splay).create_solid(
                    (length / 2, thickness, width), metal, taper=taper, roundness=0.08
                ),
                jaw.translate(0.1, 0.0, 0.2 * side).create_solid(
                    (1.25 * pulley_radius, pulley_radius, 0.18), pulley_metal, _Z_AXIS
                ),
            ]
        return solids
