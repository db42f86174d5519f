"""Every private name of TRL and Transformers that relive relies on, behind names of its own."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple

import torch
from trl import GRPOTrainer


class Scored(NamedTuple):
    """One generation. `rewards` has a column for each function, and the rows of all processes."""

    rows: list[dict[str, Any]]
    prompts: list[Any]
    completions: list[Any]
    lengths: list[int]
    rewards: torch.Tensor


class HookedTrainer(GRPOTrainer, ABC):
    @abstractmethod
    def _on_generation(self, batch: dict[str, Any], scored: Scored) -> dict[str, Any]:
        """The batch to train on in place of `batch`. Evaluation does not come here."""

    @abstractmethod
    def _on_save(self, checkpoint: Path) -> None:
        """Called before the rest of a checkpoint is written, and so before it is uploaded."""

    @abstractmethod
    def _on_resume(self, checkpoint: Path) -> None: ...

    @property
    def _pad_id(self) -> int:
        return int(self._tokenizer.pad_token_id)

    @property
    def _micro_step(self) -> int:
        return int(self._step)

    def _log_figure(self, name: str, value: float) -> None:
        self._metrics["train"][name].append(value)

    def _completion_logprobs(self, batch: dict[str, Any]) -> Any:
        return self._get_per_token_logps_and_entropies(
            self.model,
            torch.cat([batch["prompt_ids"], batch["completion_ids"]], dim=1),
            torch.cat([batch["prompt_mask"], batch["completion_mask"]], dim=1),
            batch["completion_ids"].size(1),
            batch_size=self.args.per_device_train_batch_size,
        )[0]

    def _calculate_rewards(
        self, inputs: Any, prompts: Any, completions: Any, completion_ids_list: Any
    ) -> Any:
        rewards = super()._calculate_rewards(inputs, prompts, completions, completion_ids_list)
        lengths = list(map(len, completion_ids_list))
        self._scored = Scored(inputs, prompts, completions, lengths, rewards)
        return rewards

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        batch = super()._generate_and_score_completions(inputs)
        return self._on_generation(batch, self._scored) if self.model.training else batch

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        output = self._get_output_dir(trial=trial)
        self._on_save(Path(output, f"checkpoint-{self.state.global_step}"))
        super()._save_checkpoint(model, trial)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint:
            self._on_resume(Path(checkpoint))
