# Rules on the glucose forecast. An untrusted forecast still warns, and its alert says so.
version: 1
parameters:
  low_risk: 10 %
rules:
  - alert: GlucoseLowExpected
    require: glucose_low_risk < low_risk
    clear: glucose_low_risk < low_risk / 2
    kind: predictive
    priority: medium
    summary: Glucose may be below 70 mg/dL within 30 minutes; the chance is {glucose_low_risk}

  - alert: ForecastUntrusted
    require: once[0,30min](forecast_untrusted < 1)
    clear: historically[0,1h](forecast_untrusted < 1)
    kind: technical
    priority: low
    summary: >
      The glucose forecast cannot be trusted, since the readings are unlike those that it learned
      from; alarms on measured glucose are unaffected
