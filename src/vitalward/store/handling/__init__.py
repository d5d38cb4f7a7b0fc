"""What people do about alerts and patients.

The store is the truth. The daemon and the commands change it through the same functions, each of
which adds to the record of `actions`, and the daemon follows that record.
"""
