"""Auditing runs, and settling what was found."""
