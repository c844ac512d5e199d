"""From a lock to a Docker image."""
