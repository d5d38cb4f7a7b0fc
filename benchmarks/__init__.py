"""Speed and accuracy beside the peers. Each module with a `main()` is one benchmark."""

import os
import sys
from pathlib import Path


def recordings():
    """The folder of public recordings."""
    folder = os.environ.get("VITALWARD_DATA")
    if not folder or not Path(folder).is_dir():
        sys.exit("set VITALWARD_DATA to the folder of public recordings")
    return Path(folder)
