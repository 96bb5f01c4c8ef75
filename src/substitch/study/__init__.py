"""A study directory: its recordings, labels and configuration, validated on loading."""
