"""Virtual patients, their sensors, and faults and attacks on them.

`VirtualPatient` streams frames from a `heart.Heart` and a `diabetes.Diabetes`, which follow a
script of `Event`s. `attacks` forges signals, simulated or real.
"""

from vitalward.simulator.controllers import BasalBolus, Dose, Observation
from vitalward.simulator.patient import VirtualPatient
from vitalward.simulator.script import Attack, Event

__all__ = ["Attack", "BasalBolus", "Dose", "Event", "Observation", "VirtualPatient"]
