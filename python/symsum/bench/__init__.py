"""The benchmark. Each suite is a module with a function `cases(quick, device)`."""

#: Those that run unless one is named.
USUAL = ("activation", "sum", "search", "paired", "cliffs", "accelerate", "launch")
#: The last needs libraries of its own.
SUITES = (*USUAL, "programs")
