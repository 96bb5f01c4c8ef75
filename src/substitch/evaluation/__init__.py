"""Cross-validation by surgeon: splits, metrics, baselines and the report."""
