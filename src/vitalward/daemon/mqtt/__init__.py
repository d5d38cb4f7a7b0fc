"""How messages reach the daemon: its own MQTT endpoint, or a subscription to an external broker.

Both are a `transport.Transport`, and neither acknowledges a message before it is committed.
"""
