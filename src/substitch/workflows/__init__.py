"""One module for each command, shared by the CLI, the Python API and the web page."""
