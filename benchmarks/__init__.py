"""Speed and accuracy beside the peers. Each module with a `main()` is one benchmark."""

import os
import sys
from pathlib import Path

# The beat detector's weights were fitted on these records of mitdb. 201 and 202 are one person.
TUNING = {str(n) for n in (101, 104, 108, 112, 115, 118, 122, 201, 202, 203, 207, 209, 220)}
BEAT_SYMBOLS = list("NLRBAaJSVrFejnE/fQ?")


def recordings():
    """The folder of public recordings."""
    folder = os.environ.get("VITALWARD_DATA")
    if not folder or not Path(folder).is_dir():
        sys.exit("set VITALWARD_DATA to the folder of public recordings")
    return Path(folder)
