# The daemon's own health. Patients' alarms never pass through Prometheus.

groups:
  - name: vitalward
    rules:
      - alert: VitalwardDown
        expr: up{job="vitalward"} == 0 or absent(up{job="vitalward"})
        for: 30s
        labels: {severity: high}
        annotations:
          summary: The daemon does not answer, so its patients may not be monitored

      - alert: VitalwardNotMonitoring
        expr: vitalward_ready == 0
        for: 30s
        labels: {severity: high}
        annotations:
          summary: The daemon runs but does not monitor; its /-/ready says why

      # A second way out for these, since the daemon's own notifiers may be what fails.
      - alert: VitalwardImpaired
        expr: vitalward_alerts_active{rule=~"MonitoringImpaired|DeliveryFailing"} > 0
        labels: {severity: high}
        annotations:
          summary: The daemon has raised {{ $labels.rule }}; see its dashboard and log

      - alert: VitalwardRestarting
        expr: changes(vitalward_process_start_time_seconds[15m]) >= 3
        labels: {severity: high}
        annotations:
          summary: The daemon keeps restarting; see its log

      - alert: VitalwardSlow
        expr: >
          histogram_quantile(0.9, rate(vitalward_batch_duration_seconds_bucket[5m])) > 0.5
        for: 5m
        labels: {severity: medium}
        annotations:
          summary: Alarms are late, as batches take over 0.5 s; check the processor and the disk

      - alert: VitalwardBehind
        expr: min_over_time(vitalward_messages_pending[5m]) > 1000
        for: 5m
        labels: {severity: medium}
        annotations:
          summary: Messages arrive faster than they are judged

      - alert: VitalwardHearsNothing
        expr: increase(vitalward_messages_received_total[30m]) == 0 and vitalward_patients > 0
        for: 5m
        labels: {severity: medium}
        annotations:
          summary: No device has been heard for 30 minutes; check the network and the broker

      - alert: VitalwardRefusing
        expr: >
          sum without (reason) (rate(vitalward_messages_refused_total[15m]))
          > 0.05 * rate(vitalward_messages_received_total[15m])
        for: 15m
        labels: {severity: medium}
        annotations:
          summary: Messages or logins are being refused, and what they carry is not monitored

      - alert: VitalwardDiskFilling
        expr: >
          predict_linear(vitalward_disk_free_bytes[6h], 3 * 86400) < 0
          or ignoring (rule, kind, priority) vitalward_alerts_active{rule="DiskLow"} > 0
        for: 30m
        labels: {severity: medium}
        annotations:
          summary: The disk is nearly full, or will be in three days; monitoring then stops

      - alert: VitalwardOutOfSockets
        expr: vitalward_process_open_fds / vitalward_process_max_fds > 0.8
        for: 5m
        labels: {severity: medium}
        annotations:
          summary: Further devices will soon be unable to connect; raise the limit on open files

      # The counter does not exist before the first failure, so that is no increase.
      - alert: VitalwardReloadRefused
        expr: >
          increase(vitalward_reloads_total{result="failure"}[15m]) > 0
          or (vitalward_reloads_total{result="failure"} unless vitalward_reloads_total offset 15m)
        labels: {severity: medium}
        annotations:
          summary: New rules were refused and the old ones still run; the log says why

      - alert: VitalwardRecordUnreachable
        expr: vitalward_record_up == 0
        for: 15m
        labels: {severity: low}
        annotations:
          summary: The health record's server cannot be reached; vetted data waits in the store
