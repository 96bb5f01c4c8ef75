"""Pure functions of a timeline: stitches, attempt metrics, moments and resident trends."""
