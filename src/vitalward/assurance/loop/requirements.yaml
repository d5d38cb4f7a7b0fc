# What an insulin controller must do. Each formula is judged at the start of a simulated run.
# `floor` is the least robustness that a run can have, which a bound on CVaR needs.
version: 1
requirements:
  - name: ActsEveryFiveMinutes
    text: The controller gives a command at every reading.
    require: always(acted > 0)
    floor: 0

  - name: MaximumBolus
    text: No bolus is above 25 U.
    require: always(bolus <= 25)

  - name: MaximumBasal
    text: No basal rate is above four times the scheduled one.
    require: always(basal <= 4 * scheduled_basal)

  - name: SuspendsOnLow
    text: No insulin is given while the reading is below 70 mg/dL.
    require: always(reading < 70 -> basal + bolus <= 0)

  - name: SuspendsOnPredictedLow
    text: The basal rate is stopped while the trend leads below 70 mg/dL within 30 minutes.
    require: always(predicted < 70 -> basal <= 0)

  - name: NoExtraInsulinBelowTarget
    text: Below 110 mg/dL, nothing is given beyond the scheduled rate, except for a meal.
    require: always((reading < 110 and announced <= 0) -> (basal <= scheduled_basal and bolus <= 0))

  - name: NoSevereLow
    text: Glucose never falls below 54 mg/dL.
    require: always(glucose >= 54)
    floor: -54

  - name: LowsAreShort
    text: Glucose is never below 70 mg/dL for more than 30 minutes.
    require: always(once[0,30min](glucose >= 70))
    floor: -70

  - name: HighsAreShort
    text: Glucose is never above 180 mg/dL for more than 3 hours.
    require: always(once[0,3h](glucose <= 180))
    floor: -820  # at 1,000 mg/dL
