# promtool test rules deploy/prometheus/rules_test.yaml
# Each rule fires for a daemon that is `sick`, and not for one that is `well`.

rule_files: [rules.yaml]
evaluation_interval: 30s

tests:
  - name: down, but not for one missed scrape
    interval: 30s
    input_series:
      - {series: 'up{job="vitalward", instance="sick"}', values: 1 0 0 0}
      - {series: 'up{job="vitalward", instance="well"}', values: 1 1 1 0}
    promql_expr_test:
      - &only_the_sick
        expr: count by (alertname, instance) (ALERTS{alertstate="firing", instance!=""})
        eval_time: 90s
        exp_samples: [{labels: '{alertname="VitalwardDown", instance="sick"}', value: 1}]

  - name: not scraped at all
    alert_rule_test:
      - alertname: VitalwardDown
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: vitalward, severity: high}
            exp_annotations:
              summary: The daemon does not answer, so its patients may not be monitored

  - name: not ready, but not for a restart
    interval: 30s
    input_series:
      - {series: 'vitalward_ready{instance="sick"}', values: 1 0 0 0}
      - {series: 'vitalward_ready{instance="well"}', values: 1 0 1 0}
    promql_expr_test:
      - <<: *only_the_sick
        exp_samples: [{labels: '{alertname="VitalwardNotMonitoring", instance="sick"}', value: 1}]

  - name: an alert about the daemon, but not a patient's
    interval: 30s
    input_series:
      - {series: 'vitalward_alerts_active{instance="sick", rule="DeliveryFailing"}', values: 1+0x3}
      - {series: 'vitalward_alerts_active{instance="well", rule="Asystole"}', values: 1+0x3}
    promql_expr_test:
      - <<: *only_the_sick
        exp_samples: [{labels: '{alertname="VitalwardImpaired", instance="sick"}', value: 1}]

  - name: three restarts, but not one
    interval: 30s
    input_series:
      - {series: 'vitalward_process_start_time_seconds{instance="sick"}', values: 0 30 60 90}
      - {series: 'vitalward_process_start_time_seconds{instance="well"}', values: 0 30 30 30}
    promql_expr_test:
      - <<: *only_the_sick
        exp_samples: [{labels: '{alertname="VitalwardRestarting", instance="sick"}', value: 1}]

  - name: half the batches slow, but not a twentieth
    interval: 1m
    input_series:
      - {series: 'vitalward_batch_duration_seconds_bucket{instance="sick", le="0.25"}', values: 0+50x10}
      - {series: 'vitalward_batch_duration_seconds_bucket{instance="sick", le="1"}', values: 0+100x10}
      - {series: 'vitalward_batch_duration_seconds_bucket{instance="sick", le="+Inf"}', values: 0+100x10}
      - {series: 'vitalward_batch_duration_seconds_bucket{instance="well", le="0.25"}', values: 0+95x10}
      - {series: 'vitalward_batch_duration_seconds_bucket{instance="well", le="1"}', values: 0+100x10}
      - {series: 'vitalward_batch_duration_seconds_bucket{instance="well", le="+Inf"}', values: 0+100x10}
    promql_expr_test:
      - <<: *only_the_sick
        eval_time: 10m
        exp_samples: [{labels: '{alertname="VitalwardSlow", instance="sick"}', value: 1}]

  - name: a queue that never empties, but not bursts
    interval: 2m
    input_series:
      - {series: 'vitalward_messages_pending{instance="sick"}', values: 5000+0x5}
      - {series: 'vitalward_messages_pending{instance="well"}', values: 5000 0 5000 0 5000 5000}
    promql_expr_test:
      - <<: *only_the_sick
        eval_time: 10m
        exp_samples: [{labels: '{alertname="VitalwardBehind", instance="sick"}', value: 1}]

  - name: silence, but not a slow sensor or an empty ward
    interval: 5m
    input_series:
      - {series: 'vitalward_messages_received_total{instance="sick"}', values: 1 2 2+0x7}
      - {series: 'vitalward_messages_received_total{instance="well"}', values: 1 2 2 2 3 3 3 4 4 4}
      - {series: 'vitalward_messages_received_total{instance="empty"}', values: 0+0x9}
      - {series: 'vitalward_patients{instance="sick"}', values: 1+0x9}
      - {series: 'vitalward_patients{instance="well"}', values: 1+0x9}
      - {series: 'vitalward_patients{instance="empty"}', values: 0+0x9}
    promql_expr_test:
      - <<: *only_the_sick
        eval_time: 45m
        exp_samples: [{labels: '{alertname="VitalwardHearsNothing", instance="sick"}', value: 1}]

  - name: a tenth refused, but not a hundredth
    interval: 1m
    input_series:
      - {series: 'vitalward_messages_received_total{instance="sick"}', values: 0+100x20}
      - {series: 'vitalward_messages_received_total{instance="well"}', values: 0+100x20}
      - {series: 'vitalward_messages_refused_total{instance="sick", reason="unit"}', values: 0+10x20}
      - {series: 'vitalward_messages_refused_total{instance="well", reason="unit"}', values: 0+1x20}
    promql_expr_test:
      - <<: *only_the_sick
        eval_time: 20m
        exp_samples: [{labels: '{alertname="VitalwardRefusing", instance="sick"}', value: 1}]

  - name: a disk that is full in a day or is low now, but not one with a month left
    interval: 5m
    input_series:
      - {series: 'vitalward_disk_free_bytes{instance="sick"}', values: 288-1x12}
      - {series: 'vitalward_disk_free_bytes{instance="well"}', values: 8640-1x12}
      - {series: 'vitalward_alerts_active{instance="low", rule="DiskLow"}', values: 1+0x12}
    promql_expr_test:
      - <<: *only_the_sick
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="VitalwardDiskFilling", instance="sick"}', value: 1}
          - {labels: '{alertname="VitalwardDiskFilling", instance="low"}', value: 1}

  - name: nearly out of sockets
    interval: 5m
    input_series:
      - {series: 'vitalward_process_open_fds{instance="sick"}', values: 1000+0x2}
      - {series: 'vitalward_process_open_fds{instance="well"}', values: 1000+0x2}
      - {series: 'vitalward_process_max_fds{instance="sick"}', values: 1024+0x2}
      - {series: 'vitalward_process_max_fds{instance="well"}', values: 65536+0x2}
    promql_expr_test:
      - <<: *only_the_sick
        eval_time: 10m
        exp_samples: [{labels: '{alertname="VitalwardOutOfSockets", instance="sick"}', value: 1}]

  - name: a first or a further refused reload, but not an old one
    interval: 5m
    input_series:
      - {series: 'vitalward_reloads_total{instance="sick", result="failure"}', values: _ _ _ _ 1}
      - {series: 'vitalward_reloads_total{instance="again", result="failure"}', values: 1 1 1 1 2}
      - {series: 'vitalward_reloads_total{instance="well", result="failure"}', values: 1 1 1 1 1}
    promql_expr_test:
      - <<: *only_the_sick
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="VitalwardReloadRefused", instance="sick"}', value: 1}
          - {labels: '{alertname="VitalwardReloadRefused", instance="again"}', value: 1}

  - name: a health record that stays away
    interval: 5m
    input_series:
      - {series: 'vitalward_record_up{instance="sick"}', values: 0 0 0 0 0}
      - {series: 'vitalward_record_up{instance="well"}', values: 0 0 1 0 0}
    promql_expr_test:
      - <<: *only_the_sick
        eval_time: 20m
        exp_samples: [{labels: '{alertname="VitalwardRecordUnreachable", instance="sick"}', value: 1}]
