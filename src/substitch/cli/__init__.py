"""The `substitch` command. The only package that prints."""
