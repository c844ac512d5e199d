"""Shares the tests out among xdist's workers."""
