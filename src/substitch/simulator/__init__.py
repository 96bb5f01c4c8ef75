"""A simulated suturing bench. It tests the pipeline without data, and never measures accuracy."""
