from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vitalward.daemon.service import Daemon


class Followers:
    def __init__(self, daemon: "Daemon") -> None:
        self._daemon = daemon

    async def run(self) -> None:
        pass
