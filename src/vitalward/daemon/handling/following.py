"""How far the pipeline has followed the record of actions."""

from sqlalchemy import Connection

from vitalward.store.handling import actions
from vitalward.store.handling.actions import Action
from vitalward.store.partitions import Share, partition_of


class Following:
    """Every action up to `last` has been applied. In some partitions, later ones have too."""

    def __init__(self, connection: Connection, share: Share) -> None:
        self._share, self.last = share, 0
        self._ahead: dict[int, int] = {}
        self.reread(connection)

    def reread(self, connection: Connection) -> None:
        """After a change of the share, go back to where the new partitions were left."""
        kept = {partition: max(own, self.last) for partition, own in self._ahead.items()}
        self._ahead = {
            partition: kept.get(partition) or actions.followed(connection, partition)
            for partition in self._share.partitions
        }
        newest = (action.id for action in actions.latest(connection, most=1))
        self.last = min(self._ahead.values(), default=next(newest, 0))
        self.in_store = -1 if kept else self.last

    def awaits(self, action: Action) -> bool:
        partition = partition_of(action.patient, self._share.count)
        return action.id > self._ahead.get(partition, action.id)

    def write(self, connection: Connection, last: int) -> None:
        if last != self.in_store:
            behind = [partition for partition, own in self._ahead.items() if own <= last]
            actions.mark_followed(connection, last, behind)
