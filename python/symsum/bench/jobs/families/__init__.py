"""The jobs themselves, a file for each field.

A job is a function that builds its model and data, and returns the step that a user repeats. The
step returns its results as a list of tensors. Each file stands alone, as a user's script does, and
imports nothing of symsum. Other libraries are imported by the job that needs them.
"""
