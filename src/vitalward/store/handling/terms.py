"""What the daemon's settings allow. It leaves them in the store, for the commands to go by."""

from collections.abc import Mapping
from typing import Self

import msgspec
from sqlalchemy import Connection, select

from vitalward.monitors.alerts import Priority
from vitalward.settings import Policy, Settings, load_settings
from vitalward.settings.limits import Limit, limits_of
from vitalward.store.database import upsert
from vitalward.store.schema.handling import ward_terms

# The built-in alerts that can be snoozed before they are raised.
_BUILT_IN: dict[str, Priority] = dict.fromkeys(
    ("SignalStale", "ClockAhead", "ClockBehind"), "medium"
)


class Terms(msgspec.Struct, frozen=True):
    """`rules` has each rule's lowest priority, and `parameters` the settings file's, by patient."""

    rules: Mapping[str, Priority]
    limits: Mapping[str, Limit]
    parameters: Mapping[str, Mapping[str, float]]
    longest_snooze_ns: Mapping[Priority, int]

    @classmethod
    def of(cls, settings: Settings, policy: Policy) -> Self:
        rules: dict[str, Priority] = {
            name: "medium" if rule.medium_if else rule.priority
            for name, rule in policy.rule_set.rules.items()
        }
        longest_ns = settings.alarms.timing().longest_snooze_ns
        return cls(rules | _BUILT_IN, limits_of(policy.rule_set), policy.parameters, longest_ns)

    def save(self, connection: Connection) -> None:
        upsert(connection, ward_terms, [{"name": "daemon", "terms": msgspec.json.encode(self)}])

    @classmethod
    def load(cls, connection: Connection) -> Self:
        """The defaults, if no daemon has run yet."""
        saved = connection.scalar(select(ward_terms.c.terms))
        return msgspec.json.decode(saved, type=cls) if saved else cls.of(*load_settings(None))
