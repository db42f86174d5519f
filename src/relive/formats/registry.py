"""Every format: one entry, from one module. The first that claims a file reads it."""

from relive.formats.steps import csv, d4rl, jsonl, minari, npz, parquet, rllib

STEPS = (
    minari.FORMAT,
    d4rl.FORMAT,
    parquet.FORMAT,
    parquet.ARROW,
    npz.FORMAT,
    rllib.FORMAT,
    jsonl.FORMAT,
    csv.FORMAT,
    csv.TSV,
)
STEP_FORMATS = {name: entry for entry in STEPS for name in (entry.name, *entry.aliases)}
