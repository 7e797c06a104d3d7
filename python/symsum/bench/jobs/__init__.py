"""The `jobs` suite: whole jobs, with each contender in a process of its own."""
