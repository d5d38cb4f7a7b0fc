# One worker's settings. They differ only in `advertise`, and best in which NATS node comes first.
# The passwords are in the environment:
#   VITALWARD_BROKER=mqtts://worker:PASSWORD@nats-1.example.org:8883
#   VITALWARD_DATABASE=postgresql://vitalward:PASSWORD@db.example.org/vitalward?sslmode=verify-full
version: 1
data_dir: /var/lib/vitalward
key_file: vitalward.key
http: 0.0.0.0:8443
tls: {certificate: worker.pem, key: worker.key}
broker_ca_file: ca.pem
cluster:
  other_nodes: [nats-2.example.org:8883, nats-3.example.org:8883]
  advertise: https://worker-1.example.org:8443
  ca_file: ca.pem
