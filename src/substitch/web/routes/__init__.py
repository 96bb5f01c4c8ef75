"""The HTTP routes, one module for each section of the page."""
