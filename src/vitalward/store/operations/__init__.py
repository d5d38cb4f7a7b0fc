"""What an operator does to a whole store.

`copying` moves every table between databases, `backup` writes and restores a copy, `expiry` deletes
old samples, `erasure` removes all that is known of a patient, and `files` rewrites what is on disk.
"""
