"""Nightscout, both ways in: `uploads` answers apps, and `following` polls an existing site.

Both hand their entries and treatments to `intake`. docs/nightscout.md is the manual.
"""

from vitalward.daemon.nightscout.following import Followers

__all__ = ["Followers"]
