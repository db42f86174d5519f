"""The private names of TRL that `_trl_private.py` relies on. If one changes, mend that file."""

import inspect
import re

import pytest
from trl import GRPOTrainer

from relive.integrations import _trl_private
from tests.integrations.grpo import trainer_of
from tests.support import ROOT

# With all the parameters of those that are overridden, and the leading ones of those only called.
OVERRIDDEN = {
    "_calculate_rewards": ["inputs", "prompts", "completions", "completion_ids_list"],
    "_generate_and_score_completions": ["inputs"],
    "_load_optimizer_and_scheduler": ["checkpoint"],
    "_save_checkpoint": ["model", "trial"],
}
CALLED = {
    "_get_output_dir": ["trial"],
    "_get_per_token_logps_and_entropies": [
        *("model", "input_ids", "attention_mask", "logits_to_keep", "batch_size")
    ],
}
READ = {"_metrics", "_step", "_tokenizer"}


@pytest.mark.parametrize(("name", "expected"), (OVERRIDDEN | CALLED).items())
def test_trl_still_has_the_method(name, expected):
    found = list(inspect.signature(getattr(GRPOTrainer, name)).parameters)[1:]
    assert (found if name in OVERRIDDEN else found[: len(expected)]) == expected, __doc__


def test_one_file_uses_trls_private_names_and_only_those_listed(tmp_path):
    theirs = set(dir(trainer_of(tmp_path, kind=GRPOTrainer)))
    for path in (ROOT / "src/relive/integrations").glob("*trl*.py"):
        used = set(re.findall(r"(?:\.|def )(_[a-z]\w*)", path.read_text())) & theirs
        is_the_one = path.samefile(_trl_private.__file__)
        assert used == ({*OVERRIDDEN, *CALLED, *READ} if is_the_one else set()), path.name
