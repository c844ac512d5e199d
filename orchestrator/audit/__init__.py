"""Pure functions from results and facts to findings."""
