"""Journals and other CI's reports become the same results."""
