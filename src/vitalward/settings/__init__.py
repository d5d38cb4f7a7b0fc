"""The operator's settings file, and the policy in it by which patients are judged."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vitalward.settings.files import Settings, load_settings
    from vitalward.settings.policy import Policy

__all__ = ["Policy", "Settings", "load_settings"]


def __getattr__(name: str) -> object:
    """On first use, so that the store can read a secret without loading the rules."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import vitalward.settings.files as files

    return getattr(files, name)
