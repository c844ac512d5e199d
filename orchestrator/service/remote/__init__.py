"""What one farm asks of another's server."""
