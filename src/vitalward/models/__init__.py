"""Physiology: beats and pulses, glucose and insulin, and the personal consistency models."""
