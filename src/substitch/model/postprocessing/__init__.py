"""Fitted stages after the engine: decoding, technical score, proficiency and rejection."""
