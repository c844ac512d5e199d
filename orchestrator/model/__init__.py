"""Typed values that every other part shares."""
