"""Scheduled runs and their messages."""
