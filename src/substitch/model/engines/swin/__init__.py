"""The paper's method: one Video Swin Transformer for the phase, and one for the score."""
