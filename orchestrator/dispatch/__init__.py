"""Takes queued jobs through placement, attempts and storage."""
