"""Challenge, explain, check and shell, each on scratch jobs."""
