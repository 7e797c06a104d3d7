"""The suites `jobs` and `models`: whole jobs, with each contender in a process of its own."""
