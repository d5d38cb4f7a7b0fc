global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [rules.yaml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  - job_name: vitalward
    # For a cluster, list every worker.
    static_configs:
      - targets: ["127.0.0.1:8080"]
    # If the daemon has `tls`, copy its ca.crt into this folder:
    #scheme: https
    #tls_config: {ca_file: ca.crt}
