"""A GRPO trainer on a tiny model. As a script, it is one of two processes that train together."""

import sys
from pathlib import Path

import torch
from datasets import Dataset
from trl import GRPOConfig

from benchmarks.learning.tiny import tiny_model, tiny_tokenizer
from relive.integrations.trl import ReplayGRPOTrainer

SIZE = 4
PROMPTS = ["a", "ab", "abc", "abcd", "d", "dd", "ddd", "dcbad"]


def mixed(prompts, completion_ids, **_):
    """Prompts that start with "d" always earn the same; the others' rewards depend on the reply."""
    texts = [prompt if isinstance(prompt, str) else prompt[-1]["content"] for prompt in prompts]
    return [
        0.3 if t[0] == "d" else sum(ids) / 8 for t, ids in zip(texts, completion_ids, strict=True)
    ]


class Watched(ReplayGRPOTrainer):
    """Keeps what each generation gave the loss, with the step and the prompts asked for."""

    def _generate_and_score_completions(self, inputs):
        batch = super()._generate_and_score_completions(inputs)
        self.seen.append((self.state.global_step, [row["prompt"] for row in inputs], dict(batch)))
        return batch


def trainer_of(
    folder, config=(), *, kind=Watched, reward=mixed, prompts=PROMPTS, model=(), **options
):
    tokenizer = tiny_tokenizer("abcd")
    tokenizer.chat_template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    settings = {
        "max_steps": 6,
        "learning_rate": 1e-2,
        "per_device_train_batch_size": 3 * SIZE,
        "num_generations": SIZE,
        "max_completion_length": 5,
        "activation_checkpointing": False,
        "bf16": False,
        "use_cpu": True,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }
    model, args = (
        tiny_model(tokenizer, 0, 16, **dict(model)),
        GRPOConfig(str(folder), **settings | dict(config)),
    )
    if args.beta:  # TRL loads the reference model from where the model came.
        model.save_pretrained(Path(folder, "start"))
        model = str(Path(folder, "start"))
    rows = prompts if isinstance(prompts, Dataset) else Dataset.from_dict({"prompt": prompts})
    trainer = kind(model, reward, args, rows, rows, processing_class=tokenizer, **options)
    trainer.seen = []
    return trainer


def weights(trainer):
    return torch.nn.utils.parameters_to_vector(trainer.model.parameters()).detach()


if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), int(sys.argv[2])
    torch.distributed.init_process_group(
        "gloo", (folder / "meet").as_uri(), rank=rank, world_size=2
    )
    # Six rows each, so that one of the three groups spans both processes.
    config = {"per_device_train_batch_size": 6, "ddp_backend": "gloo"}
    trainer = trainer_of(folder, config, tags=lambda row: {"reply": row["completion"]})
    trainer.train()
    torch.save({"seen": trainer.seen, "weights": weights(trainer)}, folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()
