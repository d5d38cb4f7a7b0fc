"""Alarm handling: what people do about alerts and patients, and what follows when nobody does.

`desk.Handling` is the API, and is `daemon.handling`. `screen` holds what is on screen.
"""
