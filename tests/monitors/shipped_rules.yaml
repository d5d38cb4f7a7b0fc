# Run with `vitalward rules test`. Every shipped glucose and cardiac rule is raised at least once.
version: 1
tests:
  - name: readings on the limits are in range
    every: 5min
    series:
      glucose: 70x30 180x30
    expect: []

  - name: one reading is enough for an urgent low
    every: 5min
    series:
      glucose: 100 Low 100x5
    expect:
      - alert: GlucoseUrgentLow
        onset: 5min
        raised: 5min
        resolved: 25min
        priority: high
        summary: Glucose is under 40 mg/dL, below 54 mg/dL

  - name: a low that hovers at its limit is one alert
    every: 5min
    series:
      glucose: 100x2 65x4 72 65x5 75x4
    expect:
      - {alert: GlucoseLow, onset: 10min, raised: 25min, resolved: 75min, priority: medium}

  - name: a long, deep low
    every: 5min
    series:
      glucose: 100 50x25 100x4
    expect:
      - {alert: GlucoseUrgentLow, onset: 5min, raised: 5min, resolved: 145min}
      - {alert: GlucoseLow, onset: 5min, raised: 20min, resolved: 145min}
      - {alert: GlucoseLowLevel2, onset: 5min, raised: 20min, priority: high}
      - {alert: GlucoseLowExtended, onset: 5min, raised: 125min, priority: high}

  - name: a low does not end because its data does
    every: 5min
    series:
      glucose: 100 65x4 _x12 100x2 ? 100x2
    expect:
      - {alert: GlucoseLow, raised: 20min, resolved: never}

  - name: a patient's own limit, in mmol/L
    every: 5min
    parameters:
      low: 4.5 mmol/L
    series:
      glucose: 100 80x4
    expect:
      - {alert: GlucoseLow, summary: "Glucose is 80 mg/dL, below 81 mg/dL for 15 minutes"}

  - name: a long high
    every: 5min
    series:
      glucose: 150 200x4 High 300x24 200x4 150x4
    expect:
      - {alert: GlucoseHigh, onset: 5min, raised: 20min, resolved: 185min}
      - {alert: GlucoseHighLevel2, onset: 25min, raised: 40min, resolved: 165min}
      - {alert: GlucoseHighExtended, onset: 25min, raised: 145min, resolved: 185min}

  - name: a fast fall, then a fast rise
    every: 5min
    series:
      glucose_rate: -1 -3.2 -2.5 -3.5 0x4 3 0x4
    expect:
      - {alert: GlucoseFallingFast, raised: 5min, resolved: 35min}
      - {alert: GlucoseRisingFast, raised: 40min, resolved: 60min}

  - name: a flat line with no second signal is asystole, and a technical alert too
    every: 250ms
    series:
      beat_gap: 0.5x40 0+0.25x40 0.5x40
      ecg_quality: 1x44 0x36 1x44
    expect:
      - alert: Asystole
        onset: 10s
        raised: 14s
        resolved: 25s
        priority: high
        summary: No heartbeat seen for 4 s; the limit is 4 s
      - {alert: EcgUnusable, onset: 11s, raised: 15s, resolved: 30s}

  - name: a good pulse that goes on lowers asystole to medium
    every: 250ms
    series:
      beat_gap: &flat 0.5x40 0+0.25x80
      pulse_gap: 0.5x120
      pulse_rate: 70x120
      ppg_quality: 1x120
    expect:
      - {alert: Asystole, raised: 14s, priority: medium}

  - name: so does a good pressure wave
    every: 250ms
    series: {beat_gap: *flat, abp_gap: 0.5x120, abp_rate: 70x120, abp_quality: 1x120}
    expect:
      - {alert: Asystole, raised: 14s, priority: medium}

  - name: a poor pulse lowers nothing
    every: 250ms
    series: {beat_gap: *flat, pulse_gap: 0.5x120, pulse_rate: 70x120, ppg_quality: 0.6x120}
    expect:
      - {alert: Asystole, raised: 14s, priority: high}

  - name: nor does a racing pulse
    every: 250ms
    series: {beat_gap: *flat, pulse_gap: 0.2x120, pulse_rate: 200x120, ppg_quality: 1x120}
    expect:
      - {alert: Asystole, raised: 14s, priority: high}

  - name: a pulse that pauses makes it high for good
    every: 250ms
    series:
      beat_gap: *flat
      pulse_gap: 0.5x70 0+0.25x16 0.5x34
      pulse_rate: 70x120
      ppg_quality: 1x120
    expect:
      - {alert: Asystole, raised: 14s, priority: high}

  - name: an ectopic beat in a good pulse does not, though it drops a pulse
    every: 250ms
    series:
      beat_gap: *flat
      pulse_gap: 0.5x70 0+0.25x10 0.5x40
      pulse_rate: 55x120
      ppg_quality: 1x80 0.7x20 1x20
    expect:
      - {alert: Asystole, raised: 14s, priority: medium}

  - name: a pulse that stays doubtful does
    every: 250ms
    series: {beat_gap: *flat, pulse_gap: 0.5x120, pulse_rate: 70x120, ppg_quality: 1x64 0.7x56}
    expect:
      - {alert: Asystole, raised: 14s, priority: high}

  - name: a pause of 3.5 s in a good ECG is bradycardia once it ends, and in a poor one is not
    every: 500ms
    series:
      heart_rate: 70x100
      beat_gap: 0.5x10 0+0.5x8 0.5x42 0+0.5x8 0.5x32
      ecg_quality: 1x50 0.6x50
    expect:
      - {alert: Bradycardia, raised: 9s, priority: high}

  - name: a clear ECG shows a tachycardia in 1 s
    every: 1s
    series: {heart_rate: 70x10 180x2 70x15, ecg_quality: 1x27}
    expect:
      - {alert: Tachycardia, raised: 11s}

  - name: a run in the second lead is one alert, unless the first lead is good and clearer
    every: 1s
    series:
      ventricular_run: 0x90
      ecg_quality: 1x60 0.6x30
      ventricular_run_2: 0x5 5 0x5 5 0x28 5 0x29 5 0x19
      ecg_2_quality: 1x30 0.6x60
    expect:
      - {alert: VentricularTachycardia, onset: 5s, raised: 5s, resolved: 22s, priority: high}
      - {alert: VentricularTachycardia, onset: 70s, raised: 70s, resolved: 81s}

  - name: a QRS that was always wide, or is so briefly, is no alert, and one that stays so is
    every: 1s
    series:
      wide_qrs: 1x300 0x200 1x50 0x200 1x400 0x200
    expect:
      - {alert: QrsWidened, raised: 810s, resolved: 1300s, priority: low}

  - name: a slow heart, then a fast one
    every: 1s
    series:
      heart_rate: 60x10 35x20 60x20 160x20 60x20
      beat_gap: 0.3x90
    expect:
      - {alert: Bradycardia, onset: 10s, raised: 10s, resolved: 40s, priority: high}
      - {alert: Tachycardia, onset: 50s, raised: 53s, resolved: 80s, priority: high}

  - name: a steady 45 a minute is no alarm, but slow beats within it are one
    every: 1s
    series:
      heart_rate: 45x40
      beat_gap: 1.3x10 1.7 1.3x4 1.7 1.3x24
    expect:
      - {alert: Bradycardia, raised: 10s, resolved: 26s}

  - name: a pause is asystole alone, though it drags the rate down
    every: 1s
    series:
      heart_rate: 70x12 60 40 30 24 70x10
      beat_gap: 0.5x10 0+1x6 0.5x10
    expect:
      - {alert: Asystole, raised: 14s}

  - name: a normal pulse lowers bradycardia to medium
    every: 1s
    series: {heart_rate: 70x10 35x10, beat_gap: 1x20, pulse_rate: 70x20, ppg_quality: 1x20}
    expect:
      - {alert: Bradycardia, priority: medium}

  - name: a short burst is ignored, unless the rhythm was already fast
    every: 1s
    series:
      heart_rate: 70x10 180x2 70x10 125x10 145
    expect:
      - {alert: Tachycardia, onset: 32s, raised: 32s}

  - name: unusable pulse and pressure
    every: 1s
    series:
      ppg_quality: 1x5 0.2x30 1x15
      abp_quality: 1x5 0x30
    expect:
      - {alert: PulseUnusable, onset: 5s, raised: 25s, resolved: 45s}
      - {alert: PressureUnusable, onset: 5s, raised: 25s, resolved: never}

  - name: three ventricular beats are no alarm, and runs close together are one
    every: 1s
    series:
      ventricular_run: 0x5 3 0x5 3 6 0x5 4 0x15
    expect:
      - alert: VentricularTachycardia
        raised: 12s
        resolved: 29s
        priority: high
        summary: "Ventricular tachycardia: 4 or more beats in a row at over 100 /min"

  - name: a calm, good pulse lowers ventricular alarms to medium
    every: 1s
    series:
      ventricular_run: &run 0x10 6x10
      fibrillation: &fibrillating 0x10 3+1x10
      pulse_rate: 70x20
      pulse_gap: 0.8x20
      ppg_quality: 1x20
    expect:
      - {alert: VentricularTachycardia, raised: 10s, priority: medium}
      - {alert: VentricularFibrillation, onset: 7s, raised: 11s, priority: medium}

  - name: a pulse that keeps up with the run does not
    every: 1s
    series: {ventricular_run: *run, abp_rate: 70x12 130x8, abp_gap: 0.3x20, abp_quality: 1x20}
    expect:
      - {alert: VentricularTachycardia, priority: high}

  - name: nor does one that stops, and a poor ECG hides neither
    every: 1s
    series:
      ventricular_run: *run
      fibrillation: *fibrillating
      ecg_quality: 0x20
      pulse_rate: 70x20
      pulse_gap: 0.5x10 1+1x10
      ppg_quality: 1x20
    only: [VentricularTachycardia, VentricularFibrillation]
    expect:
      - {alert: VentricularTachycardia, priority: high}
      - {alert: VentricularFibrillation, priority: high}

  - name: a rhythm is irregular once it has been so for 30 s
    every: 1s
    series:
      irregularity: 3x10 12x20 3x10 12x60 9x70 3x70
    expect:
      - {alert: IrregularRhythm, onset: 40s, raised: 70s, resolved: 230s, priority: low}

  - name: a low is expected from its chance, and until the chance has stayed halved
    every: 5min
    series: {glucose: 90x12, glucose_rate: 0x12, glucose_low_risk: 2 9 10 6 4 6 4x6}
    expect: [{alert: GlucoseLowExpected, raised: 10min, resolved: 45min}]

  - name: a steady fall is enough, with no forecast
    every: 5min
    series: {glucose: 120-10x4, glucose_rate: -2x4}
    expect: [{alert: GlucoseLowExpected, raised: 15min, resolved: never}]

  - name: a forecast that is untrusted for a moment raises nothing
    every: 5min
    series: {forecast_untrusted: 0x3 1x5 0 1x8 0x14}
    expect: [{alert: ForecastUntrusted, onset: 45min, raised: 75min, resolved: 145min}]
