# A finding is a check that stands against the readings: a jump, a freeze, a repeat or a finger
# stick. A second one alerts anew, since the first may have been put down to a faulty sensor.
version: 1
parameters:
  # Longer than a new sensor's first hour, and than the wait for a pressure low to recover.
  glucose_longest_unjudged: 2 h
rules:
  - alert: GlucoseManipulated
    require: glucose_findings < 1
    kind: integrity
    priority: high
    summary: The glucose readings may be false; check with a finger stick before dosing

  - alert: GlucoseManipulatedAgain
    require: glucose_findings < 2
    clear: glucose_findings < 1
    kind: integrity
    priority: high
    summary: There is a further sign that the glucose readings are false; check with a finger stick

  - alert: GlucoseUnjudged
    require: glucose_unjudged < glucose_longest_unjudged
    clear: historically[0,15min](glucose_unjudged <= 0)
    kind: technical
    priority: medium
    summary: The glucose readings could not be checked for manipulation for {glucose_unjudged}
