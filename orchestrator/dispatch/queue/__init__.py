"""A job's way to its start: preparation, then a lease on GPUs."""
