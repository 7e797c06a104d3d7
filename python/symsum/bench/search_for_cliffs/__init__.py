"""A search for calls that the switch takes, and that torch would have run faster.

`draw.py` makes random tensors, `calls.py` has a random call of each op, and `run.py` times them.
"""
