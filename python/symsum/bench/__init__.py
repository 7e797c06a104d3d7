"""The benchmark. Each suite but `jobs` is a module with a function `cases(quick, device)`."""

#: Those that run unless one is named.
USUAL = ("activation", "sum", "search", "paired", "cliffs", "accelerate", "launch")
#: The last two need libraries of their own.
SUITES = (*USUAL, "cores", "programs", "jobs")
#: Who can run the `jobs` suite.
CONTENDERS = ("torch", "symsum", "thp", "tcmalloc", "jemalloc", "exact", "compile")
