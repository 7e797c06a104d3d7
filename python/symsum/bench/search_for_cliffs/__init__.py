"""A search for calls that the switch takes, and that torch would have run faster.

`draw.py` makes random tensors, `calls.py` lists the random calls of each op, and `run.py` times
them. Those of products are in `products.py`, and those of a network's other layers in `layers.py`.
"""
