"""Frames and a time in, verdicts and alerts out. Nothing here reads a clock, socket or file."""
