"""Keys in the daemon.

`keyring` follows the store's keys, `refusals` alerts on frames that they refuse, `pairing` runs the
windows that the store asks for, `auditing` keeps the audit chain, and `logins` limits guessing.
"""
