"""Looking after a farm: hosts, checks, storage and the demo."""
