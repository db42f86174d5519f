"""CSV and its kin. `dialect` finds the layout, and `reading` the cells, with `blocks` and `scanner`
as its compiled short cut."""

from relive.formats.steps.csv.dialect import sniff
from relive.formats.steps.csv.reading import read
from relive.formats.steps.csv.writing import write

__all__ = ["read", "sniff", "write"]
