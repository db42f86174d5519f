"""`collate(pack=...)` through a causal model of Transformers."""

import numpy as np
import pytest
import torch

from benchmarks.learning.tiny import tiny_model, tiny_tokenizer
from relive import Episode, collate

pytestmark = pytest.mark.usefixtures("one_torch_thread")


def trained_logprobs(model, batch, *inputs):
    """The model's log-probability of each trained token, episode by episode."""
    tokens = torch.tensor(batch["token_ids"])
    given = {name: torch.tensor(batch[name]) for name in inputs}
    logits = model(tokens, **given, use_cache=False).logits.detach()
    logprobs = logits[:, :-1].log_softmax(2).gather(2, tokens[:, 1:, None])[..., 0].numpy()
    trained = batch["loss_mask"][:, 1:] == 1
    episodes = np.broadcast_to(batch["episode"].reshape(len(tokens), -1), tokens.shape)[:, 1:]
    return logprobs[trained][np.argsort(episodes[trained], kind="stable")]


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_packed_and_padded_batches_give_the_same_log_probabilities(attention):
    model = tiny_model(tiny_tokenizer("abcdefgh"), 0, attn_implementation=attention).eval()
    random = np.random.default_rng(0)
    episodes = []
    for length in random.integers(4, 20, 16):
        tokens, mask = random.integers(2, 10, length), random.integers(0, 2, length)
        turns = [{"token_ids": tokens[:end], "loss_mask": mask[:end]} for end in (3, length)]
        episodes.append(Episode("t", turns))
    packed = collate(episodes, pack=40)
    expected = trained_logprobs(model, collate(episodes), "attention_mask")

    assert len(packed["token_ids"]) < len(episodes) / 2
    np.testing.assert_allclose(trained_logprobs(model, packed, "position_ids"), expected, atol=1e-5)
    assert np.abs(trained_logprobs(model, packed) - expected).max() > 1e-2
