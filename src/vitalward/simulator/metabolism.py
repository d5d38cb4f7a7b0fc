"""The UVA/Padova equations of glucose and insulin in type 1 diabetes.

They are the meal model of Dalla Man, Rizza and Cobelli (IEEE TBME 54(10), 2007), with the pancreas
replaced by subcutaneous insulin as in Dalla Man, Raimondo, Rizza and Cobelli (JDST 1(3), 2007).
Names are those of the papers. Time is in minutes, glucose in mg/kg and insulin in pmol/kg.

Two inputs are our own: `sensitivity` scales the insulin that acts, and `effort` raises the
muscles' uptake of glucose.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel

Values = NDArray[np.float64]

PMOL_PER_U = 6_000
EATING_MG_PER_MIN = 5_000
_UPTAKE_AT_FULL_EFFORT = 1.2  # on top of the uptake at rest

# The state: stomach (solid, liquid) and gut; plasma, tissue and subcutaneous glucose; plasma and
# liver insulin; insulin's action on uptake, and in two delays on the liver; the two subcutaneous
# insulin depots; then what is left on the plate, and what the stomach has been given of it.
Q1, Q2, QGUT, GP, GT, GS, IP, IL, X, I1, ID, S1, S2, PLATE, MEAL = range(15)
FLOWING = S2 + 1
GLUCOSE_STATES = [GP, GT, GS]


class Physiology(NamedTuple):
    """The defaults are the published averages, except the four that describe a fasting adult."""

    weight_kg: float = 75.0
    fasting_mg_dl: float = 135.0
    basal_pmol_kg_min: float = 1.2
    egp_b: float = 2.2
    vg: float = 1.88
    k1: float = 0.065
    k2: float = 0.079
    vi: float = 0.05
    m1: float = 0.190
    m2: float = 0.484
    m3: float = 0.285  # m1 × HEb / (1 − HEb), at a hepatic extraction HEb of 0.6
    m4: float = 0.194
    kmax: float = 0.0558
    kmin: float = 0.008
    kabs: float = 0.057
    f: float = 0.9
    b: float = 0.82
    d: float = 0.01
    kp2: float = 0.0021
    kp3: float = 0.009
    ki: float = 0.0079
    fcns: float = 1.0
    vmx: float = 0.047
    km0: float = 225.59
    p2u: float = 0.0331
    ke1: float = 0.0005
    ke2: float = 339.0
    kd: float = 0.0164
    ka1: float = 0.0018
    ka2: float = 0.0182
    ksc: float = 0.1

    @property
    def insulin_clearance(self) -> float:
        """The share of plasma insulin that is lost each minute, net of what the liver returns."""
        return self.m2 + self.m4 - self.m1 * self.m2 / (self.m1 + self.m3)

    @property
    def basal_u_per_h(self) -> float:
        return self.basal_pmol_kg_min * self.weight_kg * 60 / PMOL_PER_U

    @property
    def fasting_tissue_mg_kg(self) -> float:
        return (self.fcns - self.egp_b + self.k1 * self.fasting_mg_dl * self.vg) / self.k2


# How much people differ, as the standard deviation of a parameter's logarithm. The choice is ours.
_SPREADS = {
    **dict.fromkeys(("fasting_mg_dl", "egp_b", "vg", "k1", "k2"), 0.07),
    **dict.fromkeys(("weight_kg", "vi", "m2", "m4", "km0", "kd", "ka2", "ksc"), 0.15),
    **dict.fromkeys(("basal_pmol_kg_min", "kmax", "kmin", "kabs", "kp2", "ki", "p2u"), 0.2),
    **dict.fromkeys(("kp3", "vmx", "ka1"), 0.3),
}


def draw_physiology(random: np.random.Generator) -> Physiology:
    """An adult, within two standard deviations of the average in every parameter."""
    average = Physiology()._asdict()
    for name, spread in _SPREADS.items():
        average[name] *= math.exp(spread * min(max(random.standard_normal(), -2), 2))
    return Physiology(**average)


class Metabolism:
    """One body, which starts at its fasting steady state."""

    def __init__(self, physiology: Physiology) -> None:
        p = self.physiology = physiology
        gp, gt = p.fasting_mg_dl * p.vg, p.fasting_tissue_mg_kg
        ip = p.basal_pmol_kg_min / p.insulin_clearance
        ib, s1 = ip / p.vi, p.basal_pmol_kg_min / (p.kd + p.ka1)
        # The constants that make the fasting state steady.
        kp1 = p.egp_b + p.kp2 * gp + p.kp3 * ib
        vm0 = (p.egp_b - p.fcns) * (p.km0 + gt) / gt
        self.steady = (ib, kp1, vm0)
        self.state = np.zeros(MEAL + 1)
        self.state[GLUCOSE_STATES] = gp, gt, gp
        self.state[[IP, IL, I1, ID]] = ip, ip * p.m2 / (p.m1 + p.m3), ib, ib
        self.state[[S1, S2]] = s1, s1 * p.kd / p.ka2

    @property
    def plasma_mg_dl(self) -> float:
        return float(self.state[GP] / self.physiology.vg)

    def eat(self, carbs_g: float) -> None:
        serve(self.state, float(carbs_g))

    def inject(self, bolus_u: float) -> None:
        self.state[S1] += bolus_u * PMOL_PER_U / self.physiology.weight_kg

    def advance(
        self, minutes: int, basal_u_per_h: float, sensitivity: float = 1.0, effort: float = 0.0
    ) -> Values:
        """The glucose under the skin in mg/dL: now, and after each minute. `effort` is 0 to 1."""
        trace = np.empty(minutes + 1)
        inputs = (float(basal_u_per_h), float(sensitivity), float(effort))
        integrate(self.state, self.physiology, self.steady, inputs, trace)
        return trace


Triple = tuple[float, float, float]


@kernel
def slopes(
    x: Values, p: Physiology, steady: Triple, inputs: Triple, bite: float, dx: Values
) -> None:
    """`inputs` are the basal rate in U/h, the sensitivity and the effort."""
    ib, kp1, vm0 = steady
    basal_u_per_h, sensitivity, effort = inputs

    emptying = p.kmax
    if x[MEAL] > 0:
        left = (x[Q1] + x[Q2]) / x[MEAL]
        slowing = math.tanh(2.5 * (left - p.b) / (1 - p.b)) - math.tanh(2.5 * (left - p.d) / p.d)
        emptying = p.kmin + (p.kmax - p.kmin) / 2 * (slowing + 2)
    dx[Q1] = bite - p.kmax * x[Q1]
    dx[Q2] = p.kmax * x[Q1] - emptying * x[Q2]
    dx[QGUT] = emptying * x[Q2] - p.kabs * x[QGUT]

    appearance = p.f * p.kabs * x[QGUT] / p.weight_kg
    production = max(kp1 - p.kp2 * x[GP] - p.kp3 * x[ID], 0.0)
    excretion = p.ke1 * max(x[GP] - p.ke2, 0.0)
    vm = max(vm0 * (1 + _UPTAKE_AT_FULL_EFFORT * effort) + p.vmx * x[X], 0.0)
    uptake = vm * x[GT] / (p.km0 + x[GT])
    dx[GP] = production + appearance - p.fcns - excretion - p.k1 * x[GP] + p.k2 * x[GT]
    dx[GT] = p.k1 * x[GP] - p.k2 * x[GT] - uptake
    dx[GS] = p.ksc * (x[GP] - x[GS])

    acting = sensitivity * x[IP] / p.vi
    dx[IP] = p.m1 * x[IL] - (p.m2 + p.m4) * x[IP] + p.ka1 * x[S1] + p.ka2 * x[S2]
    dx[IL] = p.m2 * x[IP] - (p.m1 + p.m3) * x[IL]
    dx[X] = p.p2u * (acting - ib - x[X])
    dx[I1] = p.ki * (acting - x[I1])
    dx[ID] = p.ki * (x[I1] - x[ID])
    dx[S1] = basal_u_per_h / 60 * PMOL_PER_U / p.weight_kg - (p.kd + p.ka1) * x[S1]
    dx[S2] = p.kd * x[S1] - p.ka2 * x[S2]


@kernel
def serve(x: Values, carbs_g: float) -> None:
    x[PLATE] += 1_000 * carbs_g
    x[MEAL] = x[Q1] + x[Q2]


@kernel
def take_in(x: Values, p: Physiology, carbs_g: float, bolus_u: float) -> None:
    if carbs_g > 0:
        serve(x, carbs_g)
    x[S1] += bolus_u * PMOL_PER_U / p.weight_kg


@kernel
def pass_minute(x: Values, p: Physiology, steady: Triple, inputs: Triple, scratch: Values) -> None:
    """One step of classical Runge–Kutta; the fastest mode has a rate near 1 a minute.

    `scratch` is any array of 3 rows as long as the state.
    """
    probe, slope, change = scratch[0], scratch[1], scratch[2]
    bite = min(x[PLATE], EATING_MG_PER_MIN)
    x[PLATE] -= bite
    x[MEAL] += bite
    for i in range(MEAL + 1):
        probe[i], change[i] = x[i], 0.0
    for weight, reach in ((1.0, 0.5), (2.0, 0.5), (2.0, 1.0), (1.0, 0.0)):
        slopes(probe, p, steady, inputs, bite, slope)
        for i in range(FLOWING):
            change[i] += weight * slope[i] / 6
            probe[i] = x[i] + reach * slope[i]
    for i in range(FLOWING):
        # Only insulin's action, a departure from the fasting level, can be negative.
        x[i] = x[i] + change[i] if i == X else max(x[i] + change[i], 0.0)


@kernel
def integrate(x: Values, p: Physiology, steady: Triple, inputs: Triple, trace: Values) -> None:
    scratch = np.empty((3, len(x)))
    trace[0] = x[GS] / p.vg
    for minute in range(1, len(trace)):
        pass_minute(x, p, steady, inputs, scratch)
        trace[minute] = x[GS] / p.vg
