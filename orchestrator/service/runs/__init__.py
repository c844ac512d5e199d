"""Planning, running, importing and looking up runs."""
