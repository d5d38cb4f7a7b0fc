"""Every feature through each interface, at a tenth of its usual size, that size, and ten times it.

`python -m benchmarks.speed [PART...] [--only REGEX]`

A part is a module with `rows(scale, folder)`, which yields a `table.Row` for each feature.
`decompress` reads what `compress` wrote, and `restore` what `backup` did, so choose those together.
"""

# No model or threshold was chosen on this simulated person, or on the next few.
SEED = 52_000
