"""Putting the activations into an existing model.

`places` finds and fills the attributes that hold an activation, `trace` runs the example, `flow`
follows elements through each call in it, `layers` picks what to initialise, and `record` reports.
"""
