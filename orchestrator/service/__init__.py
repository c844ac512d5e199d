"""The operations that the command line, the dashboard and sweeps share."""
