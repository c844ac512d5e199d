"""From a skip to its cause."""
