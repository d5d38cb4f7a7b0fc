"""What a signal is: its names and units, frames and batches, wire formats and recording files."""
