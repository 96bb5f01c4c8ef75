"""Metrics of held-out predictions, with their confidence intervals and baselines.

Each metric is computed for the study and all bootstrap resamples at once, so a paired difference
is a subtraction. The `*_stage` modules apply the metrics to any subset of the recordings.
"""
