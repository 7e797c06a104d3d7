"""Putting the activations into an existing model.

`convert` and `replace` are the two ways in, and `places` finds and fills the attributes that hold
an activation.

With an example, `trial` runs it and `trace` watches: `flow` follows elements through each call,
while `signs` and `frozen` find the activations that must stay. Then `layers` and `ties` pick what
to initialise, `producers` and `centring` pick the biases to shift, and `record` reports. With no
example, `axes` reads the model's graph.

`checkpoints` marks the result, and rebuilds it from its marks. `refusals` keeps other libraries
from loading it without them. `restore` and `pretrained` are the ways back in: `files` reads a
checkpoint, and `matching` finds where its marks belong in a model.
"""
