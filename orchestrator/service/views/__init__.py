"""Every public JSON shape: a view for each page and its twin route, and in `documents` what the commands print."""
