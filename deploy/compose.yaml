# GRAFANA_PASSWORD=… docker compose --file deploy/compose.yaml up --detach
#
# Every service is on the host's network and listens on loopback only. A published port would pass
# the host's firewall, and could hide devices' addresses from the limit on failed logins.

x-closed: &closed
  network_mode: host
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

services:
  vitalward:
    <<: *closed
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    init: true
    stop_grace_period: 90s
    ulimits:
      nofile: 65536
      core: 0
    volumes:
      - ./settings.yaml:/etc/vitalward/settings.yaml:ro
      - store:/var/lib/vitalward
      - kernels:/var/cache/vitalward

  prometheus:
    <<: *closed
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.size=1GB
      - --web.listen-address=127.0.0.1:9090
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  alertmanager:
    <<: *closed
    image: prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yaml
      - --storage.path=/alertmanager
      - --web.listen-address=127.0.0.1:9093
      - --cluster.listen-address=
    volumes:
      - ./alertmanager.yaml:/etc/alertmanager/alertmanager.yaml:ro
      - alertmanager:/alertmanager

  grafana:
    <<: *closed
    image: grafana/grafana:12.2.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for Grafana's admin}
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_AUTH_ANONYMOUS_ENABLED: "false"
      GF_USERS_ALLOW_SIGN_UP: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_LOG_MODE: console
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/vitalward.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/vitalward.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/vitalward.json:ro
      - grafana:/var/lib/grafana

volumes:
  store:
  kernels:
  prometheus:
  alertmanager:
  grafana:
