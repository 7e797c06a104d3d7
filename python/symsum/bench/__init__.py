"""The benchmark. A suite is a module with a function `cases(quick, device)`, or a list of jobs."""

#: Those that run unless one is named.
USUAL = ("activation", "sum", "search", "paired", "cliffs", "accelerate", "launch")
#: The lists of whole jobs, in which each contender has a process of its own.
JOB_SUITES = ("jobs", "models")
#: `programs` and the lists of jobs need libraries of their own.
SUITES = (*USUAL, "layers", "cores", "programs", *JOB_SUITES)
#: Who can run a job.
CONTENDERS = (
    "torch",
    "symsum",
    "thp",
    "tcmalloc",
    "jemalloc",
    "exact",
    "compile",
    "onnxruntime",
    "int8",
)
