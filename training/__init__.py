"""Scripts that produce the weights shipped in the package."""
