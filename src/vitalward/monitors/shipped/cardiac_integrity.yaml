# A suspicion is 1 or more for as long as the signal is ruled manipulated, and unknown while it
# cannot be judged, so an alert does not clear because a forger turned to noise. EcgUnusable covers
# an ECG that goes flat or drowns.
version: 1
parameters:
  longest_unjudged: 5 min
rules:
  - alert: EcgManipulated
    require: ecg_suspicion < 1
    kind: integrity
    priority: high
    summary: The ECG does not seem to come from this patient's heart; see the patient

  - alert: SecondLeadManipulated
    require: ecg_2_suspicion < 1
    kind: integrity
    priority: medium
    summary: The second ECG lead does not seem to come from this patient's heart

  - alert: PpgManipulated
    require: ppg_suspicion < 1
    kind: integrity
    priority: high
    summary: The pulse does not seem to come from this patient's heart; see the patient

  - alert: AbpManipulated
    require: abp_suspicion < 1
    kind: integrity
    priority: high
    summary: The arterial pressure does not seem to come from this patient's heart; see the patient

  - alert: EcgUnjudged
    require: ecg_unjudged < longest_unjudged
    clear: ecg_unjudged <= 0
    kind: technical
    priority: medium
    summary: The ECG could not be checked for manipulation for {ecg_unjudged}

  - alert: SecondLeadUnjudged
    require: ecg_2_unjudged < longest_unjudged
    clear: ecg_2_unjudged <= 0
    kind: technical
    priority: low
    summary: The second ECG lead could not be checked for manipulation for {ecg_2_unjudged}

  - alert: PpgUnjudged
    require: ppg_unjudged < longest_unjudged
    clear: ppg_unjudged <= 0
    kind: technical
    priority: low
    summary: The pulse could not be checked for manipulation for {ppg_unjudged}

  - alert: AbpUnjudged
    require: abp_unjudged < longest_unjudged
    clear: abp_unjudged <= 0
    kind: technical
    priority: low
    summary: The arterial pressure could not be checked for manipulation for {abp_unjudged}
