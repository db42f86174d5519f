"""TRL: a `GRPOTrainer` that records its rollouts, and replays those that teach something."""

import json
import math
import uuid
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from relive._arguments import whole
from relive._extras import require
from relive.episodes import Episode, EpisodeStore, F
from relive.errors import ArgumentError, FormatError

require("trl", "trl")

import torch
from accelerate.utils import broadcast_object_list, gather_object
from trl import GRPOTrainer

from relive.integrations import _trl_hub as hub
from relive.integrations import _trl_rollouts as rollouts
from relive.integrations._trl_rollouts import Step

__all__ = ["ReplayGRPOTrainer"]

_STATE_FILE, _STATE_VERSION = "relive-replay.json", 1


class _Pool:
    """The stored groups that this run may replay, each with its version and its uses so far.

    It goes into every checkpoint, where the store cannot. So a resumed run repeats the draws of an
    unbroken one, and replays nothing from other runs or from after its checkpoint.
    """

    def __init__(self, max_age: int, max_uses: int, half_life: float | None) -> None:
        self.max_age, self.max_uses = whole("max_age", max_age), whole("max_uses", max_uses)
        if half_life is not None and not (isinstance(half_life, int | float) and half_life > 0):
            raise ArgumentError(f"half_life must be above 0, or None, not {half_life!r}.")
        self.half_life = half_life or math.inf
        self.groups: dict[str, tuple[int, int]] = {}

    def expire(self, now: int) -> None:
        self.groups = {
            name: (version, uses)
            for name, (version, uses) in self.groups.items()
            if now - version <= self.max_age and uses < self.max_uses
        }

    def draw(
        self, store: EpisodeStore, count: int, size: int, seed: list[int]
    ) -> list[list[Episode]]:
        """Up to `count` groups of `size`, passing over any that the store has let go of."""
        versions = np.array([version for version, _ in self.groups.values()], float)
        # Sorting log-weights plus Gumbel noise draws in proportion, without replacement.
        noise = np.random.default_rng(seed).gumbel(size=len(versions))
        keys = versions * math.log(2) / self.half_life + noise
        names = list(self.groups)
        waiting = [names[index] for index in np.argsort(-keys)]
        drawn: list[list[Episode]] = []
        while waiting and (needed := count - len(drawn)):
            chosen, waiting = waiting[:needed], waiting[needed:]
            groups = store.sample_groups(needed, where=F.group.isin(chosen), size=size)
            found = {group.key: group.episodes for group in groups}
            for name in chosen:
                version, uses = self.groups[name]
                self.groups[name] = version, uses + 1 if name in found else self.max_uses
                if name in found:
                    drawn.append(sorted(found[name], key=lambda it: it.tags["generation"]))
        return drawn

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"version": _STATE_VERSION, "groups": self.groups}))

    def load(self, path: Path) -> None:
        try:
            state = json.loads(path.read_text())
            if state["version"] > _STATE_VERSION:
                raise ValueError("it comes from a newer relive")
            groups = state["groups"].items()
            self.groups = {name: (int(version), int(uses)) for name, (version, uses) in groups}
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise FormatError(
                f"{path} cannot be read ({error}). Delete it to resume with nothing to replay."
            ) from error


class ReplayGRPOTrainer(GRPOTrainer):
    """`GRPOTrainer`, which stores each training rollout and swaps out groups of equal rewards.

    `store` is an `EpisodeStore`, a path or a URL; by default `rollouts.db` in the output folder.
    In place of such a group comes one of this run's with unequal rewards, at most `max_age`
    optimizer steps old and replayed fewer than `max_uses` times. Its chance halves with every
    `half_life` steps of age. With `replay=False` the training is exactly `GRPOTrainer`'s.
    """

    def __init__(
        self,
        *args: Any,
        store: EpisodeStore | str | Path | None = None,
        replay: bool = True,
        max_age: int = 16,
        max_uses: int = 2,
        half_life: float | None = 4.0,
        **kwargs: Any,
    ) -> None:
        self._pool = _Pool(max_age, max_uses, half_life)
        self._replay = replay
        super().__init__(*args, **kwargs)
        self._check_settings()
        self._output = Path(self.args.output_dir).resolve()
        self._owns_file = store is None or (
            isinstance(store, str | Path) and Path(store).resolve() == self._output / hub.PUBLIC
        )
        self.store: Any = None
        if self.accelerator.is_main_process:
            if self._owns_file:
                store = hub.default_store(self._output)
            self.store = store if isinstance(store, EpisodeStore) else EpisodeStore(store)
            if self.args.push_to_hub:
                self._keep_store_private()

    def push_to_hub(self, *args: Any, **kwargs: Any) -> Any:
        """As `Trainer.push_to_hub`. `rollouts.db` becomes `_rollouts.db`, which is not uploaded."""
        if self.store is not None:
            self._keep_store_private()
        return super().push_to_hub(*args, **kwargs)

    def _keep_store_private(self) -> None:
        if self._owns_file and self.store.path.name == hub.PUBLIC:
            self.store.close()
            try:
                hub.hide_default_store(self._output)
            finally:
                self.store = EpisodeStore(hub.default_store(self._output))
        hub.refuse_uploaded_stores(self._output, self.store.path)

    def _check_settings(self) -> None:
        if {"image", "images"} & set(getattr(self.train_dataset, "column_names", None) or ()):
            raise _unsupported("images")
        if not self._replay:
            return
        if self.args.sync_ref_model:
            raise ArgumentError(
                "With sync_ref_model, the reference log-probabilities of a stored rollout go out "
                "of date. Switch it off, or pass replay=False."
            )
        if any(isinstance(part, torch.nn.Dropout) and part.p for part in self.model.modules()):
            warnings.warn(
                "This model has dropout, which adds noise to the importance ratios of a batch "
                "with replayed rollouts. Pass disable_dropout=True to GRPOConfig.",
                stacklevel=3,
            )

    def train(self, *args: Any, **kwargs: Any) -> Any:
        self._pool.groups = {}  # Steps count from 0 again, unless a checkpoint brings its own pool.
        return super().train(*args, **kwargs)

    def _calculate_rewards(
        self, inputs: Any, prompts: Any, completions: Any, completion_ids_list: Any
    ) -> Any:
        rewards = super()._calculate_rewards(inputs, prompts, completions, completion_ids_list)
        self._scored = prompts, completions, list(map(len, completion_ids_list)), rewards
        return rewards

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        batch = super()._generate_and_score_completions(inputs)
        if not self.model.training:
            return batch
        if unknown := sorted(batch.keys() - rollouts.KNOWN_KEYS):
            raise _unsupported(", ".join(unknown))
        prompts, completions, lengths, rewards = self._scored
        scored = {**batch, "old_per_token_logps": self._logprobs(batch)}
        steps = rollouts.steps_of(scored, lengths)

        # A group may span processes, so the main one decides for all.
        rows = gather_object(list(zip(prompts, completions, steps, strict=True)))
        swaps = [self._record_and_draw(rows, rewards) if self.accelerator.is_main_process else {}]
        [replayed] = broadcast_object_list(swaps)
        if not replayed:
            return batch
        first = self.accelerator.process_index * len(steps)
        steps = [replayed.get(row, step) for row, step in enumerate(steps, first)]
        pad_id, multiple = self._tokenizer.pad_token_id, self.pad_to_multiple_of or 1
        batch = rollouts.batch_of(steps, scored, pad_id, multiple)
        batch["num_items_in_batch"] = self.accelerator.gather(batch["tool_mask"].sum()).sum()
        return batch

    def _logprobs(self, batch: dict[str, Any]) -> Any:
        """The log-probabilities under today's policy, which TRL skips for a batch used once."""
        if "old_per_token_logps" in batch:
            return batch["old_per_token_logps"]
        modes = {module: module.training for module in self.model.modules()}
        self.model.eval()  # Dropout would blur them, and move the random state.
        try:
            with torch.no_grad():
                return self._get_per_token_logps_and_entropies(
                    self.model,
                    torch.cat([batch["prompt_ids"], batch["completion_ids"]], dim=1),
                    torch.cat([batch["prompt_mask"], batch["completion_mask"]], dim=1),
                    batch["completion_ids"].size(1),
                    batch_size=self.args.per_device_train_batch_size,
                )[0]
        finally:
            for module, training in modes.items():
                module.training = training

    def _record_and_draw(self, rows: list[Any], rewards: Any) -> dict[int, Step]:
        """Store the rollouts of all processes, and give the stored step for each row to replace."""
        size, now = self.num_generations, self.state.global_step
        weighted = rewards * self.reward_weights.to(rewards.device)
        totals = weighted.nansum(dim=1)
        totals[rewards.isnan().all(dim=1)] = math.nan
        names = [uuid.uuid4().hex for _ in range(len(rows) // size)]
        self.store.add_many(
            {
                "task": rollouts.task_of(prompt),
                "group": names[row // size],
                "reward": _finite(total),
                "version": now,
                "steps": [rollouts.text_of(prompt, completion) | step],
                "generation": row % size,
                "rewards": self._by_function(parts),
            }
            for row, ((prompt, completion, step), total, parts) in enumerate(
                zip(rows, totals.tolist(), rewards.tolist(), strict=True)
            )
        )
        if not self._replay:
            return {}
        # Normalized one by one, rewards can teach something even where their sums are equal.
        apart = self.args.multi_objective_aggregation == "normalize_then_sum"
        compared = (weighted if apart else totals).numpy(force=True).reshape(len(names), size, -1)
        unequal = (np.fmax.reduce(compared, axis=1) > np.fmin.reduce(compared, axis=1)).any(axis=1)
        flat = np.flatnonzero(~unequal).tolist()

        self._pool.expire(now)
        available = len(self._pool.groups)
        drawn = self._pool.draw(self.store, len(flat), size, [self.args.seed, self._step])
        for row, (*_, step) in enumerate(rows):
            if unequal[row // size] and step["advantage"] and step["loss_mask"].any():
                self._pool.groups[names[row // size]] = now, 0

        ages = [now - group[0].version for group in drawn]
        figures = {"flat": len(flat) / len(names), "replayed": len(drawn) / len(names)}
        figures |= {"available": available} | ({"age": sum(ages) / len(ages)} if ages else {})
        for name, value in figures.items():
            self._metrics["train"][f"replay/{name}"].append(value)
        return {
            place * size + member: episode.steps[0]
            for place, group in zip(flat, drawn, strict=False)
            for member, episode in enumerate(group)
        }

    def _by_function(self, rewards: list[float]) -> dict[str, float | None]:
        names = self.reward_func_names
        return {
            name if names.count(name) == 1 else f"{name}_{index}": _finite(reward)
            for index, (name, reward) in enumerate(zip(names, rewards, strict=True))
        }

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        if self.accelerator.is_main_process:
            folder = Path(self._get_output_dir(trial=trial), f"checkpoint-{self.state.global_step}")
            self._pool.save(folder / _STATE_FILE)
        super()._save_checkpoint(model, trial)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        path = Path(checkpoint or "", _STATE_FILE)
        if checkpoint and self._replay and self.accelerator.is_main_process and path.exists():
            self._pool.load(path)
            if self._pool.groups and not self.store.count(F.group.isin(list(self._pool.groups))):
                warnings.warn(
                    f"{self.store!r} has none of the rollouts that {checkpoint} could replay. "
                    "Pass the store of the run that you resume as store=.",
                    stacklevel=2,
                )


def _finite(reward: float) -> float | None:
    return reward if math.isfinite(reward) else None


def _unsupported(what: str) -> ArgumentError:
    return ArgumentError(
        f"ReplayGRPOTrainer stores rollouts of text alone, so it cannot handle {what}. For images "
        "use GRPOTrainer. With vLLM, avoid a sampling_mask by leaving out top_p, top_k, min_p and "
        "structured outputs."
    )
