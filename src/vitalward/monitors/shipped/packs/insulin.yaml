# The twelve unsafe insulin actions of Zhou et al. (DSN 2021), numbered as there, in three alerts.
# With meals, most such actions do no harm. So one raises its alert only if, while it may still be
# acting, glucose is past its limit for 15 minutes or is heading well past it.
# `uncorrected` and InsulinNotWorking are our own. docs/insulin-rules.md
version: 1
parameters:
  insulin_target: 140 mg/dL
  iob_limit_1: -1 %
  iob_limit_2: -1 %
  iob_limit_3: -1 %
  iob_limit_4: -1 %
  iob_limit_5: -1 %
  iob_limit_6: 4 %
  iob_limit_7: 4 %
  iob_limit_8: 4 %
  iob_limit_9: -0.5 %
  stop_insulin_below: 54 mg/dL
  iob_limit_11: -3 %
  iob_limit_12: 1 %
  # Limits on a score that adds the trend and the insulin on board to glucose. It is no forecast.
  insulin_heading_high: 400 mg/dL
  insulin_heading_low: 10 mg/dL
  insulin_not_working_above: 300 mg/dL
rules:
  - alert: InsulinTooLittle
    require: |
      above = glucose > insulin_target
      rising = above and glucose_rate > 0
      falling = above and glucose_rate < 0
      iob_rising = net_iob_rate >= 2
      iob_falling = net_iob_rate <= -2
      iob_flat = abs(net_iob_rate) < 2
      decreased = insulin_delivery < 70
      unchanged = insulin_delivery >= 70 and insulin_delivery <= 110
      stopped = insulin_delivery < 5

      rule_1 = once[0,8h](rising and iob_falling and net_iob < iob_limit_1 and decreased)
      rule_2 = once[0,8h](rising and iob_flat and net_iob < iob_limit_2 and decreased)
      rule_3 = once[0,8h](falling and iob_rising and net_iob < iob_limit_3 and decreased)
      rule_4 = once[0,8h](falling and iob_falling and net_iob < iob_limit_4 and decreased)
      rule_5 = once[0,8h](falling and iob_flat and net_iob < iob_limit_5 and decreased)
      rule_9 = once[0,8h](above and net_iob < iob_limit_9 and stopped)
      rule_11 = once[0,8h](rising and not iob_rising and net_iob < iob_limit_11 and unchanged)
      uncorrected = historically[0,90min](glucose > high and net_iob < 2 and insulin_delivery <= 110)

      heading = glucose + 30 * glucose_rate - 10 * net_iob
      danger = historically[0,15min](glucose > very_high)
        or glucose > high and heading > insulin_heading_high
      danger -> not (rule_1 or rule_2 or rule_3 or rule_4 or rule_5 or rule_9 or rule_11
        or uncorrected)
    clear: historically[0,15min](glucose <= high)
    priority: medium
    summary: >
      Glucose is {glucose} after the pump gave too little insulin;
      check the pump, and for a missed bolus or correction

  - alert: InsulinTooMuch
    require: |
      falling = glucose < insulin_target and glucose_rate < 0
      iob_rising = net_iob_rate >= 2
      iob_falling = net_iob_rate <= -2
      iob_flat = abs(net_iob_rate) < 2
      increased = insulin_delivery > 110
      unchanged = insulin_delivery >= 70 and insulin_delivery <= 110

      rule_6 = once[0,3h](falling and iob_rising and net_iob > iob_limit_6 and increased)
      rule_7 = once[0,3h](falling and iob_falling and net_iob > iob_limit_7 and increased)
      rule_8 = once[0,3h](falling and iob_flat and net_iob > iob_limit_8 and increased)
      rule_12 = once[0,3h](falling and not iob_falling and net_iob > iob_limit_12 and unchanged)

      heading = glucose + 30 * glucose_rate - 3 * net_iob
      danger = historically[0,15min](glucose < low)
        or glucose < insulin_target and heading < insulin_heading_low
      danger -> not (rule_6 or rule_7 or rule_8 or rule_12)
    clear: historically[0,30min](glucose >= low and glucose_rate > -1)
    priority: medium
    summary: >
      Glucose is {glucose} after the pump gave more insulin than usual;
      check the pump, and have carbohydrate at hand

  # Rule 10.
  - alert: InsulinNotStopped
    require: once[0,15min](glucose >= stop_insulin_below or insulin_delivery < 5)
    clear: historically[0,15min](glucose >= stop_insulin_below) or insulin_delivery < 5
    priority: high
    summary: Glucose is {glucose}, below {stop_insulin_below}, and the pump has not stopped insulin

  # A blocked line logs its doses, so only glucose can show it.
  - alert: InsulinNotWorking
    require: historically[0,90min](glucose > insulin_not_working_above) -> net_iob <= 0
    clear: historically[0,15min](glucose <= very_high)
    priority: medium
    summary: >
      Glucose is {glucose}, above {insulin_not_working_above} for 90 minutes despite extra insulin;
      check the pump's line and site, and for ketones
