"""Recipes become images or local prefixes, cached by lock."""
