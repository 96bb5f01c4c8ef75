"""An evaluation's HTML report, methods text, CSV tables and charts."""
