# Nobody is told until `on-call` has a way to reach them.

route:
  receiver: on-call
  group_by: [alertname, instance]
  group_wait: 0s
  group_interval: 1m
  repeat_interval: 4h
  routes:
    # What the daemon sends itself. No patient's alarm waits for another's group.
    - receiver: on-call
      matchers: ['alert_id != ""']
      group_by: [alert_id]
      group_interval: 10s

receivers:
  - name: on-call
    #webhook_configs:
    #  - url: https://pager.example.org/hook
