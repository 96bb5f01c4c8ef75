"""`Model`, with its training, inference and serialization."""
