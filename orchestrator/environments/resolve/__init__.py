"""From a job's requirements to its lock, through uv and conda."""
