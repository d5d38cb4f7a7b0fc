apiVersion: 1
providers:
  - name: vitalward
    type: file
    options: {path: /etc/grafana/dashboards}
