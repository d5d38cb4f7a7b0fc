# /etc/vitalward/settings.yaml, for the systemd unit and the container. docs/daemon.md has every key.
version: 1
data_dir: /var/lib/vitalward

# Only this machine can connect. For devices and browsers elsewhere, run
# `vitalward tls create HOST --out /var/lib/vitalward/tls`, and use these lines instead.
listen: 127.0.0.1:1883
http: 127.0.0.1:8080
#listen: 0.0.0.0:8883
#http: 0.0.0.0:8080
#tls:
#  certificate: /var/lib/vitalward/tls/server.crt
#  key: /var/lib/vitalward/tls/server.key

# Without a channel, only an open dashboard or an MQTT subscriber hears an alarm. Alertmanager shows
# patients' alerts, with no login, to every account on this machine.
#notifications:
#  channels:
#    on-call:
#      alertmanager: http://127.0.0.1:9093
#  heartbeat:
#    url: {env: HEARTBEAT_URL}
