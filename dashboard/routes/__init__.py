"""The routes, which only read parameters and call the service."""
