"""The benchmark. Each suite is a module with a function `cases(quick, device)`."""

SUITES = ("activation", "sum", "search", "paired", "accelerate")
