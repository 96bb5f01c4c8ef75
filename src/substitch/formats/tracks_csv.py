"""Writes tracks.csv."""

import math

import numpy as np

from substitch.core.crop import Crop
from substitch.core.tracks import HANDS, Tracks
from substitch.formats.csv_writer import format_csv

TRACK_COLUMNS = ("time_s", *(f"{hand}_{axis}" for hand in HANDS for axis in "xy"))


def format_tracks(tracks: Tracks, crop: Crop) -> str:
    """Return `tracks` of a frame cropped to `crop` as CSV, in fractions of the uncropped frame."""
    tips = np.array([crop.left, crop.top]) + tracks.tips * np.array([crop.width, crop.height])
    table = np.column_stack([tracks.times_s, tips.reshape(-1, len(TRACK_COLUMNS) - 1)]).round(4)
    rows = ([None if math.isnan(value) else value for value in row] for row in table.tolist())
    return format_csv(TRACK_COLUMNS, rows)
