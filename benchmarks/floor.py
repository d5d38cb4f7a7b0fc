"""The daemon's transport and store with no analysis: `python -m benchmarks.floor run …`."""

from vitalward import cli
from vitalward.pipeline.pipeline import Outcome, Pipeline

if __name__ == "__main__":
    Pipeline.update = lambda *_: Outcome([], [], {}, set(), [])
    Pipeline.save = lambda *_: b""
    cli.main()
