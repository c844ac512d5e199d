"""From a finding to the commit, release or variable that caused it."""
