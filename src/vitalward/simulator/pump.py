"""A pump between a controller and a body, and the faults and attacks that it can suffer."""

from collections.abc import Sequence

from vitalward.errors import InputError
from vitalward.simulator.controllers import Controller, Dose, Observation
from vitalward.simulator.script import Event, under_way

# What is delivered of the basal rate and of each bolus.
_SHARES = {"pump-stop": (0, 0), "pump-half": (0.5, 0.5), "pump-double": (2, 2)}
_MISREAD_MG_DL = {"pump-reads-high": 100, "pump-reads-low": -100}
_FLOOD = 4  # times the prescribed basal rate
_ROGUE_BOLUS_H = 8  # of basal insulin


class Pump:
    """It doses as the controller says, except during the script's `pump-` events."""

    def __init__(self, controller: Controller, script: Sequence[Event]) -> None:
        self._controller, self._script = controller, script
        self._basal_u_per_h = 0.0
        self._faults: dict[str, Event] = {}

    def dose(self, seen: Observation, own_u: float, elapsed_ns: int) -> tuple[Dose, Dose]:
        """What the pump logs, and what reaches the body. `own_u` is the person's own bolus."""
        before, faults = self._faults, under_way(self._script, elapsed_ns)
        self._faults = faults
        for kind in faults.keys() & _MISREAD_MG_DL.keys():
            seen = seen._replace(glucose_mg_dl=seen.glucose_mg_dl + _MISREAD_MG_DL[kind])
        dose = checked(self._controller(seen))
        if faults or own_u:
            basal, bolus = dose.basal_u_per_h, dose.bolus_u + own_u
            if "pump-stuck" in faults:
                basal, bolus = self._basal_u_per_h, 0.0
            if "pump-flood" in faults:
                basal = _FLOOD * seen.therapy.basal_u_per_h
            if faults.get("pump-bolus") not in (None, before.get("pump-bolus")):
                bolus += _ROGUE_BOLUS_H * seen.therapy.basal_u_per_h
            for kind in faults.keys() & _SHARES.keys():
                basal, bolus = basal * _SHARES[kind][0], bolus * _SHARES[kind][1]
            dose = Dose(basal, bolus)
        self._basal_u_per_h = dose.basal_u_per_h
        return dose, Dose(0.0) if "pump-blocked" in faults else dose


def checked(dose: object) -> Dose:
    if not isinstance(dose, Dose) or not (0 <= dose[0] <= 1_000 and 0 <= dose[1] <= 1_000):
        raise InputError(f"the controller returned {dose!r}: return a Dose of 0 to 1,000 U")
    return dose
