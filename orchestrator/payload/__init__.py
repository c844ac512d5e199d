"""The only code that runs inside a job. It imports nothing of the rest."""
