"""Every format: one entry, from one module. The first that claims a file reads it."""

from relive.formats.agents import (
    atif,
    aworld,
    chats,
    inspect_ai,
    native,
    preferences,
    records,
    responses,
    spreadsheet,
    swe_agent,
    tau_bench,
    trl_completions,
    verifiers,
    verifiers_traces,
    verl,
)
from relive.formats.agents import parquet as episode_parquet
from relive.formats.agents.training import sets
from relive.formats.steps import (
    aloha,
    csv,
    d3rlpy,
    d4rl,
    jsonl,
    lerobot,
    minari,
    npz,
    parquet,
    rllib,
    robomimic,
)

STEPS = (
    lerobot.FORMAT,
    minari.FORMAT,
    d3rlpy.FORMAT,
    robomimic.FORMAT,
    aloha.FORMAT,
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

# The first that matches a record is taken.
EPISODES = (
    atif.FORMAT,
    aworld.FORMAT,
    inspect_ai.FORMAT,
    swe_agent.FORMAT,
    tau_bench.FORMAT,
    responses.FORMAT,
    verifiers_traces.FORMAT,
    native.FORMAT,
    verifiers.FORMAT,
    trl_completions.FORMAT,
    preferences.FORMAT,
    chats.ANTHROPIC,
    chats.OPENAI,
    chats.SHAREGPT,
    verl.FORMAT,
    records.FORMAT,
)
EPISODE_FORMATS = {name: entry for entry in EPISODES for name in (entry.name, *entry.aliases)}
EPISODE_EXPORTS = (
    native.EXPORT,
    episode_parquet.EXPORT,
    spreadsheet.EXPORT,
    sets.SFT,
    sets.DPO,
    sets.KTO,
)
