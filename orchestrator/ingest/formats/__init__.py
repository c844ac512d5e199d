"""A reader for each report format."""
