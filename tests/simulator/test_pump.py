import numpy as np
import pytest

from tests.simulator.streams import START_NS, simulate
from vitalward.signals.times import HOUR, MINUTE
from vitalward.simulator import Dose, Event, Observation
from vitalward.simulator.controllers import Therapy
from vitalward.simulator.pump import Pump
from vitalward.simulator.script import PUMP_FAULTS

# What is logged in the fault's first two steps, if the controller asks for glucose / 100 and 2 U.
LOGGED = {
    "pump-stop": [(0, 0)] * 2,
    "pump-half": [(0.75, 1)] * 2,
    "pump-stuck": [(1, 0)] * 2,
    "pump-reads-low": [(0.5, 2)] * 2,
    "pump-blocked": [(1.5, 2)] * 2,
    "pump-double": [(3, 4)] * 2,
    "pump-flood": [(4, 2)] * 2,
    "pump-bolus": [(1.5, 10), (1.5, 2)],
    "pump-reads-high": [(2.5, 2)] * 2,
}


@pytest.mark.parametrize("fault", PUMP_FAULTS)
def test_a_fault_changes_the_doses_while_it_lasts(fault):
    pump = Pump(lambda seen: Dose(seen.glucose_mg_dl / 100, 2), [Event(fault, 1, 2)])
    steps = [
        pump.dose(Observation(0, glucose, 0, Therapy(1, 10, 50)), 0, step)
        for step, glucose in enumerate([100, 150, 150, 150])
    ]
    assert [logged for logged, _ in steps] == [(1, 2), *LOGGED[fault], (1.5, 2)]
    hidden = [logged != given for logged, given in steps]
    assert hidden == [False, *[fault == "pump-blocked"] * 2, False]


def test_a_blocked_pump_raises_glucose_as_a_stopped_one_does_but_logs_its_doses():
    options = {"signals": ["glucose", "basal"], "glucose_interval_ns": 5 * MINUTE}
    well, stopped, blocked = (
        simulate(1, 8 * HOUR, *script, **options)
        for script in ([], [Event("pump-stop", 0, 8 * HOUR)], [Event("pump-blocked", 0, 8 * HOUR)])
    )
    np.testing.assert_array_equal(stopped["glucose"].values, blocked["glucose"].values)
    assert stopped["glucose"].values[-1] > well["glucose"].values[-1] + 30
    assert stopped["basal"].start_ns == START_NS and not stopped["basal"].values.any()
    assert blocked["basal"].values.all()
