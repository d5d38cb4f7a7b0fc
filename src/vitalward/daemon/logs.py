"""The daemon's log, which never names a patient."""

import logging
import time


def log_to_stderr(level: int = logging.INFO) -> None:
    logging.Formatter.converter = time.gmtime
    logging.basicConfig(
        format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%dT%H:%M:%SZ"
    )
    logging.getLogger("vitalward").setLevel(level)
    # aiohttp quotes the requests that it cannot parse, and their paths may name a patient.
    logging.getLogger("aiohttp").setLevel(logging.CRITICAL)
