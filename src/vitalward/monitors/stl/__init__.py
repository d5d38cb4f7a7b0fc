"""Signal Temporal Logic: formulas in rtamt's syntax, judged online for many streams at once.

`syntax` parses text into a `formula` tree, `program` lowers the tree to a table of nodes, and
`engine` runs that table over each stream with the kernels in `operators` and `early`. A stream's
rows live in `blocks`, and findings leave through `reports`, which `results` reads.
"""

from vitalward.monitors.stl.formula import Formula
from vitalward.monitors.stl.monitor import Monitor
from vitalward.monitors.stl.results import Decisions, Part, Result
from vitalward.monitors.stl.syntax import FormulaError, parse

__all__ = ["Decisions", "Formula", "FormulaError", "Monitor", "Part", "Result", "parse"]
