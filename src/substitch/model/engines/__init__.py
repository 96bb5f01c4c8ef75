"""Engines: neural networks that map a video to `FrameScores`."""
