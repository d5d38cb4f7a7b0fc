"""The command line, with the daemon's waits cut short."""

from vitalward.cli import main
from vitalward.daemon import history, journal
from vitalward.daemon.release import courier, server, settling, warnings
from vitalward.signals.times import SECOND

journal.CHECKPOINT_EVERY_S = history.QUIET_S = 0.5
settling.LOOK_EVERY_S = warnings.CHECK_EVERY_S = courier.ROUND_S = 0.1
courier.FIRST_RETRY_S = courier.LONGEST_RETRY_S = warnings.UNREACHABLE_AFTER_S = 0.2
courier.RETRY_REFUSED_NS = SECOND // 2
server.PATIENCE_S = 20
main()
