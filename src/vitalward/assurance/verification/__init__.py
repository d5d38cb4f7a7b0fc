"""A sound and complete verifier for ReLU forecasters.

`forecasters` and `onnx_files` turn a model into a `network`, and `properties` turns physiology
into `queries` on it. `solver` answers one: it tries `guesses`, then `bounds`, then branches over
the linear `relaxation`, which HiGHS solves.
"""
