"""Kernel caches inside a job: those that it starts with, and what it adds to them."""
