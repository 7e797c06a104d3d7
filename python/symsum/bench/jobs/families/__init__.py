"""The jobs themselves, a file for each field.

A job is a function that builds its model and data, and returns the step that a user repeats. The
step returns its results as a list of tensors. A job of the `models` suite also takes a `Deploy`,
and gives it its one network. Files whose names start with an underscore hold what jobs share.

This package imports nothing of symsum. Other libraries are imported by the job that needs them.
"""
