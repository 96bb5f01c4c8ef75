"""Renders instruments and trains the tip tracker on them. It reads no real frame."""
