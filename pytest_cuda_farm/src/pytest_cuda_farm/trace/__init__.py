"""Observes the suite's own code: the exceptions that it catches and the conditions of its skips."""
