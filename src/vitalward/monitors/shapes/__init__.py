"""Shape expressions (Ničković, Qin, Ferrère, Mateis and Deshmukh, 2019), matched online.

`read_shape` checks a rule file's entry and bounds its work. A `ShapeMatcher` turns the shape's
source into the signal that rules read. docs/shapes.md describes the language.
"""

from vitalward.monitors.shapes.entries import BeatsEntry, Shape, ShapeEntry, ShapeError, read_shape
from vitalward.monitors.shapes.matcher import ShapeMatcher

__all__ = ["BeatsEntry", "Shape", "ShapeEntry", "ShapeError", "ShapeMatcher", "read_shape"]
