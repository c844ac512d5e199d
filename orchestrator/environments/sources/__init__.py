"""Where tests and local packages come from: git, and snapshots of the user's folders."""
