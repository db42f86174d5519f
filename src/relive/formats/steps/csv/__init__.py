"""CSV and its kin: any separator, decimal commas, and titles above the header."""

from functools import partial

from relive.formats.entries import StepFormat
from relive.formats.steps.csv.reading import claims, read
from relive.formats.steps.csv.writing import write

FORMAT = StepFormat("csv", claims, read, write, aliases=("coach",))
TSV = StepFormat("tsv", claims, read, partial(write, separator="\t"))
