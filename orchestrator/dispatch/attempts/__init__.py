"""An attempt from its start to its stored results."""
