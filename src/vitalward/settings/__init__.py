"""The operator's settings file, and the policy in it by which patients are judged."""

from vitalward.settings.files import Settings, load_settings
from vitalward.settings.policy import Policy

__all__ = ["Policy", "Settings", "load_settings"]
