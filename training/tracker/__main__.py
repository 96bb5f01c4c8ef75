"""Renders a training set and trains the tracker: `python -m training.tracker --out FILE`."""

import argparse
import logging
from pathlib import Path

import torch

from substitch.motion.tracker.network import TrackerNetwork
from substitch.motion.tracker.weights import TrackerWeights
from training.tracker.fit import Trainer, render_dataset
from training.tracker.renderer import Renderer

logger = logging.getLogger(__name__)

_FRAMES_PER_TEXTURE = 53


def parse_arguments() -> argparse.Namespace:
    """Parse the command line. The defaults are those of the packaged weights."""
    parser = argparse.ArgumentParser(prog="python -m training.tracker", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the safetensors file to write")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--frame-count", type=int, default=108_864, help="290 kB of memory each")
    parser.add_argument("--step-count", type=int, default=20_319)
    parser.add_argument("--batch-size", type=int, default=192, help="a multiple of 4")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    if arguments.batch_size % 4 or not 0 < arguments.batch_size <= arguments.frame_count:
        parser.error("Expected a --batch-size that is a multiple of 4, and at most --frame-count.")
    if not arguments.out.parent.is_dir():
        parser.error(f"The directory of --out {arguments.out} does not exist.")
    return arguments


def main() -> None:
    """Train, and write the weights."""
    arguments = parse_arguments()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    torch.manual_seed(arguments.seed)
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.benchmark = True

    logger.info("Rendering %d frames", arguments.frame_count)
    texture_count = arguments.frame_count // _FRAMES_PER_TEXTURE + 1
    renderer = Renderer(arguments.seed, texture_count, torch.device(arguments.device))
    batch_count = arguments.frame_count // arguments.batch_size
    dataset = render_dataset(renderer, batch_count, arguments.batch_size)
    trainer = Trainer(TrackerNetwork(), dataset, arguments.batch_size)
    for step_index in range(arguments.step_count):
        trainer.run_step(step_index, arguments.step_count)
    arguments.out.write_bytes(TrackerWeights.from_network(trainer.export_network()).data)


if __name__ == "__main__":
    main()
