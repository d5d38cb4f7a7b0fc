# Limits follow the PhysioNet/Computing in Cardiology Challenge 2015. No rule about the heart reads
# ecg_quality to raise its alert: a loose lead and a stopped heart both draw a flat line. Only a
# good pulse that says otherwise lowers an alert, to medium.
version: 1
parameters:
  asystole: 4 s
  slow_heart: 40 /min
  fast_heart: 140 /min
  ventricular_beats: 4
  longest_fibrillation: 4 s
  calm_pulse: 100 /min
  irregular_heart: 9.5 %
  usable_quality: 0.5
  good_quality: 0.8
shapes:
  # A block is 120 ms wide over twelve leads, and often only 100 ms in one, as are some normal beats.
  # What tells it there is its end, which is slow. A slope of 5 × height is 5% of the beat in 10 ms.
  wide_qrs:
    signal: ecg
    beats: {before: 120ms, after: 160ms, average: 16}
    every: 10ms
    tolerance: 2 %
    match: |
      # Plainly wide: steep strokes for 130 ms, with short turns, and none after a P wave.
      lin(duration == 10ms, abs(slope) > 5 * height, start < 0)
      (lin(duration <= 20ms, start > -60ms)? lin(duration <= 40ms, abs(slope) > 5 * height))+
      lin(duration == 10ms, abs(slope) > 5 * height, end > 0, elapsed >= 130ms)

      # A broad wave, as in a left block: it is still coming back 60 ms after its peak.
      | lin(duration == 10ms, abs(slope) > 5 * height, start < 20ms, into = slope)
      lin(duration <= 30ms, abs(slope) < 5 * height)?
      lin(duration <= 40ms, abs(slope) > 5 * height, slope * into < 0)+
      lin(duration == 10ms, abs(slope) > 5 * height, slope * into < 0, end > 0, elapsed >= 70ms)

      # Or it has a flat top of 50 ms.
      | lin(duration == 10ms, abs(slope) > 10 * height, start < 30ms, into = slope)
      lin(duration <= 40ms, abs(slope) < 10 * height){1,2}
      lin(duration == 10ms, abs(slope) > 10 * height, slope * into < 0, elapsed >= 70ms)

      # A wide S wave, as in a right block: a sharp fall, a floor and a late rise.
      | lin(duration == 10ms, slope < -10 * height, start < 30ms)
      lin(duration <= 30ms, abs(slope) < 10 * height){1,2}
      lin(duration == 20ms, slope > 4 * height, elapsed >= 60ms)

      # Two peaks in 110 ms or more: rsR′, or a notched R.
      | lin(duration == 10ms, slope > 4 * height, start < 0) lin(duration <= 30ms, slope > 0)*
      lin(duration <= 30ms, slope < -2 * height)
      lin(duration <= 30ms, slope > 0)* lin(duration == 10ms, slope > 10 * height)
      lin(duration <= 20ms){0,2} lin(duration <= 30ms, slope < -5 * height)+
      lin(duration == 10ms, slope < -4 * height, end > 0, elapsed >= 110ms)
rules:
  # A pulse too fast to be normal is no comfort, and may be the ripple of an idle sensor. An ectopic
  # beat is no reason to doubt one, though it may drop a pulse and lowers the quality for four.
  - alert: Asystole
    require: beat_gap < asystole
    clear: historically[0,5s](beat_gap < asystole)
    lasted: beat_gap
    priority: high
    medium_if:
      - once[0,8s](ppg_quality >= good_quality) and ppg_quality >= usable_quality
        and pulse_gap < 0.625 * asystole and pulse_rate <= fast_heart
      - once[0,8s](abp_quality >= good_quality) and abp_quality >= usable_quality
        and abp_gap < 0.625 * asystole and abp_rate <= fast_heart
    summary: No heartbeat seen for {beat_gap}; the limit is {asystole}

  # heart_rate is a median, so it lags, and it hides the slow beats of an irregular rhythm. Near the
  # limit, one slow beat is therefore enough. A long pause drags the rate down by itself, and is
  # left to Asystole: this rule is judged again at the next beat. If the pause was in a good ECG and
  # as long as two to four slow beats, the last five beats were then too slow, whatever the median.
  - alert: Bradycardia
    require: |
      slow_beat = heart_rate < 1.25 * slow_heart and beat_gap * slow_heart > 60;
      missed = beat_gap * slow_heart / 60;
      paused = prev(missed > 2 and missed < 4 and ecg_quality >= good_quality);
      (heart_rate >= slow_heart and not slow_beat and not paused) or beat_gap > asystole / 2
    clear: |
      slow_beat = heart_rate < 1.25 * slow_heart and beat_gap * slow_heart > 60;
      historically[0,10s](heart_rate >= slow_heart and not slow_beat)
    priority: high
    medium_if:
      - ppg_quality >= good_quality and pulse_rate >= 1.25 * slow_heart and pulse_rate <= fast_heart
      - abp_quality >= good_quality and abp_rate >= 1.25 * slow_heart and abp_rate <= fast_heart
    summary: Heart rate is {heart_rate}, with beats slower than {slow_heart}

  # A burst of noise is over in 3 s. A clear ECG, or a rhythm that was already fast, need not wait.
  - alert: Tachycardia
    require: |
      clearly = historically[0,1s](heart_rate > fast_heart and ecg_quality >= good_quality);
      heart_rate <= fast_heart or (once[0,3s](heart_rate <= 0.8 * fast_heart) and not clearly)
    clear: historically[0,10s](heart_rate <= fast_heart)
    priority: high
    summary: Heart rate is {heart_rate}, above {fast_heart}

  # The definition is five beats, but the first is often fused with a normal one and goes uncounted.
  # A run in the second lead counts unless the first is good, clearer and shows none of it. It is
  # held here, because `clear` would never hold if it read a lead that the patient lacks.
  # A pulse that keeps up with the run, or comes 15% late (69 = 1.15 × 60), agrees with the ECG.
  - alert: VentricularTachycardia
    require: |
      doubt = once[0,2s](ventricular_run >= 2 or ecg_quality < good_quality);
      credible = doubt or ecg_2_quality >= ecg_quality - 0.1;
      ventricular_run < ventricular_beats
        and not once[0,10s](ventricular_run_2 >= ventricular_beats and credible)
    clear: historically[0,10s](ventricular_run < ventricular_beats)
    priority: high
    medium_if:
      - ppg_quality >= good_quality and pulse_rate <= calm_pulse and pulse_gap * pulse_rate < 69
      - abp_quality >= good_quality and abp_rate <= calm_pulse and abp_gap * abp_rate < 69
    summary: "Ventricular tachycardia: {ventricular_beats} or more beats in a row at over 100 /min"

  - alert: VentricularFibrillation
    require: fibrillation < longest_fibrillation
    clear: historically[0,10s](fibrillation < longest_fibrillation)
    lasted: fibrillation
    priority: high
    medium_if:
      - ppg_quality >= good_quality and pulse_gap < asystole / 2 and pulse_rate <= fast_heart
      - abp_quality >= good_quality and abp_gap < asystole / 2 and abp_rate <= fast_heart
    summary: Ventricular fibrillation or flutter for {fibrillation}

  - alert: IrregularRhythm
    require: once[0,30s](irregularity < irregular_heart)
    clear: historically[0,1min](irregularity < 0.8 * irregular_heart)
    priority: low
    summary: The rhythm is irregular, as in atrial fibrillation; intervals change by {irregularity}

  # A block that was there from the start is known to the ward. A new one is news.
  - alert: QrsWidened
    require: once[0,1min](wide_qrs < 1) or once[90s,150s](wide_qrs >= 1)
    clear: historically[0,150s](wide_qrs < 1)
    priority: low
    summary: The QRS complex has become wide, as in a new bundle-branch block or pacing

  - alert: EcgUnusable
    require: once[0,4s](ecg_quality >= usable_quality)
    clear: historically[0,10s](ecg_quality >= usable_quality)
    kind: technical
    priority: medium
    summary: "ECG quality is {ecg_quality}, below {usable_quality}: check the leads"

  - alert: PulseUnusable
    require: once[0,20s](ppg_quality >= usable_quality)
    clear: historically[0,10s](ppg_quality >= usable_quality)
    kind: technical
    priority: low
    summary: "Pulse quality is {ppg_quality}, below {usable_quality}: check the sensor"

  - alert: PressureUnusable
    require: once[0,20s](abp_quality >= usable_quality)
    clear: historically[0,10s](abp_quality >= usable_quality)
    kind: technical
    priority: low
    summary: "Pressure quality is {abp_quality}, below {usable_quality}: check the line"
