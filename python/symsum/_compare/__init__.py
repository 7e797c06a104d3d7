"""What the switch would gain and change: `step` asks that of a callable, and `script` of a program.

Both run torch's kernel and ours on each covered call, and print what `calls` has recorded.
`processes` gathers that from all the workers of a program.
"""
