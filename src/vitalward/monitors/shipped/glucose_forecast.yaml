# Rules on the glucose forecast. An untrusted forecast still warns, and its alert says so.
version: 1
parameters:
  low_risk: 10 %
rules:
  - alert: GlucoseLowExpected
    # The forecaster learned from people who treat their falls. The straight line is for those who
    # do not, follows a patient's own `low`, and needs no forecast.
    require: glucose_low_risk < low_risk and glucose + 15 * glucose_rate >= low
    clear: >
      historically[0,15min](glucose_low_risk < low_risk / 2 and glucose + 15 * glucose_rate >= low)
    # The bound is evidence and does not decide, since a logged meal raises it even if not eaten.
    foresee: glucose >= low
    ahead: 30min
    # Three in four are followed by no low, so it must not sound or escalate like the low itself.
    priority: low
    summary: Glucose is {glucose}, and may be below {low} within 30 minutes

  - alert: ForecastUntrusted
    require: once[0,30min](forecast_untrusted < 1)
    clear: historically[0,1h](forecast_untrusted < 1)
    kind: technical
    priority: low
    summary: >
      The glucose forecast cannot be trusted, since the readings are unlike those that it learned
      from; alarms on measured glucose are unaffected
