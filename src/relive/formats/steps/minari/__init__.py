"""Minari's data sets, read and written without Minari. The environment is never built."""

from relive.formats.entries import StepFormat
from relive.formats.steps.minari.reading import claims, read
from relive.formats.steps.minari.reading import is_minari as is_minari
from relive.formats.steps.minari.writing import write

FORMAT = StepFormat("minari", claims, read, write, ("dataset_id",), is_folder=is_minari)
