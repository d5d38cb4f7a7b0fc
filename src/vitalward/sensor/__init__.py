"""The client that a device or gateway runs.

async with Sensor(parse_url("mqtt://USER:PASSWORD@127.0.0.1:1883")) as sensor:
    await sensor.publish(frame)  # or: await play(sensor, chunks)

An address that ends in `?key=FILE` seals every frame, and `&pair=heartbeat` first gets that key.
"""

from vitalward.sensor.address import Address, parse_url
from vitalward.sensor.client import Notice, Sensor
from vitalward.sensor.playback import play

__all__ = ["Address", "Notice", "Sensor", "parse_url", "play"]
