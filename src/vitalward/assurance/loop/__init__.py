"""The closed loop that falsification, synthesis and risk all run.

`days` is what happens to a patient, `plant` steps the simulator's body through it, and `closed`
puts a controller in the loop. `controllers` loads a user's, and `requirements` holds what the loop
must satisfy, as STL.
"""

from vitalward.assurance.loop.closed import Loop, Trace
from vitalward.assurance.loop.controllers import load_controller
from vitalward.assurance.loop.days import virtual_patient
from vitalward.assurance.loop.requirements import SHIPPED_FILE, Requirement, load_requirements

__all__ = [
    "SHIPPED_FILE",
    "Loop",
    "Requirement",
    "Trace",
    "load_controller",
    "load_requirements",
    "virtual_patient",
]
