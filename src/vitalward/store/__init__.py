"""The database: its schema and queries. Each function takes a connection from `Database`.

New frames go to the log. Each patient's are later moved to `samples`, in the same transaction as
a checkpoint of that patient's state, so the two always agree on where the log takes over.
"""
