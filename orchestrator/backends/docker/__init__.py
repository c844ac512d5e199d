"""Jobs as containers on a Docker engine."""
