"""Personal models for simulation, learned from one patient's recordings.

`diary` puts the recordings on a grid, `tracking` follows them with the simulator's equations,
`fitting` and `mining` find the body and its modes, and `habits` learns the Markov chain.
`learning` puts them together.
"""
