"""The long-running process: MQTT in; alerts, HTTP and metrics out."""
