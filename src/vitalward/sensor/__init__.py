"""The client that a device or gateway runs."""
