"""A user's controller: loading it, and asking it so that its faults are blamed on it."""

import copy
import inspect
import math
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from vitalward.assurance.loop.days import START_NS, clock
from vitalward.errors import InputError
from vitalward.simulator.cgm import HIGHEST_MG_DL, LOWEST_MG_DL
from vitalward.simulator.controllers import BasalBolus, Controller, Dose, Observation, Therapy
from vitalward.simulator.diabetes import STEP_NS
from vitalward.simulator.pump import checked
from vitalward.simulator.user_code import Fault, blamed, load


def load_controller(name: str | None) -> Callable[[], Controller]:
    """What makes a fresh controller: ours, a file of `assure synthesize`, or `SOURCE:NAME`.

    NAME is a class or a function without arguments that makes one, or the controller itself,
    which is then copied for each run.
    """
    if name in (None, "basal-bolus"):
        return BasalBolus
    assert name is not None
    if name.endswith(".safetensors"):
        from vitalward.assurance.synthesis.policy import Neural, read_weights

        return partial(Neural, read_weights(Path(name)))

    def as_input_error(action: Callable[[], Any]) -> Any:
        try:
            with blamed(name):
                return action()
        except Fault as fault:
            raise InputError(str(fault)) from None

    found = as_input_error(partial(load, name))
    makes = inspect.isclass(found) or not as_input_error(
        lambda: inspect.signature(found).parameters
    )
    return partial(as_input_error, found) if makes else partial(_copied, name, found)


def _copied(name: str, controller: Controller) -> Controller:
    try:
        return copy.deepcopy(controller)
    except Exception as error:
        raise InputError(
            f"{name} cannot be copied for each run ({error!s:.120}): name its class, or a function "
            "without arguments that makes it"
        ) from None


def ask(
    controller: Controller, step: int, reading_mg_dl: float, carbs_g: float, therapy: Therapy
) -> Dose | None:
    """The controller's dose, or None if it gave no command."""
    if not LOWEST_MG_DL <= reading_mg_dl <= HIGHEST_MG_DL:
        reading_mg_dl = math.copysign(math.inf, reading_mg_dl - LOWEST_MG_DL)
    seen = Observation(START_NS + step * STEP_NS, reading_mg_dl, carbs_g, therapy)
    try:
        dose: Any = controller(seen)
    except (Exception, SystemExit) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise InputError(
            f"the controller failed at {place.filename}:{place.lineno} {_when(step, seen)}: "
            f"{type(error).__name__}: {error}"
        ) from error
    if dose is None:
        return None
    try:
        return checked(Dose(*map(float, dose)))
    except (TypeError, ValueError):
        raise InputError(
            f"the controller returned {dose!r:.120} {_when(step, seen)}: "
            "return Dose(basal_u_per_h, bolus_u), each from 0 to 1,000"
        ) from None


def _when(step: int, seen: Observation) -> str:
    beyond = " (beyond the sensor's range)" if math.isinf(seen.glucose_mg_dl) else ""
    return f"at {clock(step)}, given {seen.glucose_mg_dl:g} mg/dL{beyond} and {seen.carbs_g:.0f} g"
