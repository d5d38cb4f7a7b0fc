"""Training the glucose forecaster, and the published plain network that it is compared with.

Only `networks` imports torch, and only when something is trained.
"""
