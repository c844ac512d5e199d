"""Turns pytest's reports into results, for jobs and for `--farm-report` alike."""
