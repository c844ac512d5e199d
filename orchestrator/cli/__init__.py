"""Thin commands over the service."""
