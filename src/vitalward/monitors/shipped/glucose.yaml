# The events of the international consensus on CGM metrics (Battelino et al., 2023): each begins
# after 15 minutes beyond its limit and ends after 15 minutes back inside. An urgent low cannot wait.
version: 1
parameters:
  urgent_low: 54 mg/dL
  low: 70 mg/dL
  high: 180 mg/dL
  very_high: 250 mg/dL
  fast_fall: 3 mg/dL/min
  fast_rise: 3 mg/dL/min
rules:
  - alert: GlucoseUrgentLow
    require: glucose >= urgent_low
    clear: historically[0,15min](glucose >= urgent_low)
    priority: high
    summary: Glucose is {glucose}, below {urgent_low}

  - alert: GlucoseLow
    require: once[0,15min](glucose >= low)
    clear: historically[0,15min](glucose >= low)
    priority: medium
    summary: Glucose is {glucose}, below {low} for 15 minutes

  - alert: GlucoseLowLevel2
    require: once[0,15min](glucose >= urgent_low)
    clear: historically[0,15min](glucose >= urgent_low)
    priority: high
    summary: Glucose is {glucose}, below {urgent_low} for 15 minutes

  - alert: GlucoseLowExtended
    require: once[0,120min](glucose >= low)
    clear: historically[0,15min](glucose >= low)
    priority: high
    summary: Glucose is {glucose}, below {low} for 2 hours

  - alert: GlucoseHigh
    require: once[0,15min](glucose <= high)
    clear: historically[0,15min](glucose <= high)
    priority: low
    summary: Glucose is {glucose}, above {high} for 15 minutes

  - alert: GlucoseHighLevel2
    require: once[0,15min](glucose <= very_high)
    clear: historically[0,15min](glucose <= very_high)
    priority: medium
    summary: Glucose is {glucose}, above {very_high} for 15 minutes

  - alert: GlucoseHighExtended
    require: once[0,120min](glucose <= very_high)
    clear: historically[0,15min](glucose <= high)
    priority: medium
    summary: Glucose is {glucose}, above {very_high} for 2 hours

  - alert: GlucoseFallingFast
    require: glucose_rate > -fast_fall
    clear: historically[0,15min](glucose_rate > -fast_fall)
    priority: medium
    summary: Glucose is changing by {glucose_rate}, a fall of {fast_fall} or more

  - alert: GlucoseRisingFast
    require: glucose_rate < fast_rise
    clear: historically[0,15min](glucose_rate < fast_rise)
    priority: low
    summary: Glucose is rising by {glucose_rate}, which is {fast_rise} or more
