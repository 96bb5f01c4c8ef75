"""The job executor, on local processes or Slurm, for the commands and the web page."""
