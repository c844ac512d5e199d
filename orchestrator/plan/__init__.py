"""A request becomes jobs, with reasons for those that cannot run. Nothing here has side effects."""
