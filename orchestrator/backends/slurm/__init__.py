"""Jobs as Slurm batch jobs."""
