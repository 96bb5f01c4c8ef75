"""The default engine: features of each frame, encoded once, then a temporal network."""
