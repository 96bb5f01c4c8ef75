"""Sizes at which the real pipeline runs in seconds."""

SMALL_VIDEO = {"size": (160, 120), "fps": 5}
BRIEF_TRAINING = {"inner_folds": 2, "temporal.max_steps": 60}
BRIEF_OPTIONS = [f"--set={name}={value}" for name, value in BRIEF_TRAINING.items()]
