"""Codecs for waveforms."""
