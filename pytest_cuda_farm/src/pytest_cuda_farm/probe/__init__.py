"""Finds the facts of an interpreter and its machine."""
