"""TRL: a `GRPOTrainer` that records its rollouts, and replays those that teach something."""

import json
import math
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from relive._arguments import whole
from relive._extras import require
from relive._warnings import warn
from relive.episodes import Episode, EpisodeStore, F
from relive.errors import ArgumentError, FormatError

require("trl", "trl")

import torch
from accelerate.utils import broadcast_object_list, gather_object

from relive.integrations import _trl_hub as hub
from relive.integrations import _trl_rollouts as rollouts
from relive.integrations._trl_labels import Labeller, SuccessOption, TagsOption, TaskOption
from relive.integrations._trl_private import HookedTrainer, Scored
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


class ReplayGRPOTrainer(HookedTrainer):
    """`GRPOTrainer`, which stores each training rollout and swaps out groups of equal rewards.

    In place of such a group comes one of this run's with unequal rewards. It takes all of
    `GRPOTrainer`'s arguments, and these.

    Args:
        store: An `EpisodeStore`, a path or a URL; by default `rollouts.db` in the output folder.
        replay: With False it only records, and the training is exactly `GRPOTrainer`'s.
        max_age: The most optimizer steps between a rollout and the generation that replays it.
        max_uses: How often a group may be replayed.
        half_life: A group's chance halves with each so many steps of age. None draws evenly.
        task: The column that names a rollout's task, several (joined with "/"), or a function. By
            default the prompt; for a conversation or over 120 characters, an excerpt and a hash.
        tags: The column or columns to store as tags, or a function that returns a dict.
        success: A column of bools, or a function. Each of the three functions gets one dict: the
            data set's row, with the rollout's `completion`, `reward` and `rewards` by function.
    """

    def __init__(
        self,
        *args: Any,
        store: EpisodeStore | str | Path | None = None,
        replay: bool = True,
        max_age: int = 16,
        max_uses: int = 2,
        half_life: float | None = 4.0,
        task: TaskOption = None,
        tags: TagsOption = None,
        success: SuccessOption = None,
        **kwargs: Any,
    ) -> None:
        self._labeller = Labeller(task, tags, success)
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
            warn(
                "This model has dropout, which adds noise to the importance ratios of a batch "
                "with replayed rollouts. Pass disable_dropout=True to GRPOConfig."
            )

    def train(self, *args: Any, **kwargs: Any) -> Any:
        self._pool.groups = {}  # Steps count from 0 again, unless a checkpoint brings its own pool.
        return super().train(*args, **kwargs)

    def _on_generation(self, batch: dict[str, Any], scored: Scored) -> dict[str, Any]:
        if unknown := sorted(batch.keys() - rollouts.KNOWN_KEYS):
            raise _unsupported(", ".join(unknown))
        recorded = {**batch, "old_per_token_logps": self._logprobs(batch)}
        steps = rollouts.steps_of(recorded, scored.lengths)
        first = self.accelerator.process_index * len(steps)
        weighted = scored.rewards * self.reward_weights.to(scored.rewards.device)
        totals = weighted.nansum(dim=1)
        totals[scored.rewards.isnan().all(dim=1)] = math.nan
        # Normalized one by one, rewards can teach something even where their sums are equal.
        apart = self.args.multi_objective_aggregation == "normalize_then_sum"
        compared = (weighted if apart else totals).numpy(force=True)

        # A group may span processes, so the main one decides for all.
        episodes = gather_object(self._episodes(scored, steps, totals.tolist(), first))
        is_main = self.accelerator.is_main_process
        [replayed] = broadcast_object_list(
            [self._record_and_draw(episodes, compared) if is_main else {}]
        )
        if not replayed:
            return batch
        steps = [replayed.get(row, step) for row, step in enumerate(steps, first)]
        batch = rollouts.batch_of(steps, recorded, self._pad_id, self.pad_to_multiple_of or 1)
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
                return self._completion_logprobs(batch)
        finally:
            for module, training in modes.items():
                module.training = training

    def _episodes(
        self, scored: Scored, steps: list[Step], totals: list[float], first: int
    ) -> list[dict[str, Any]]:
        """This process's rollouts, which are the rows from `first` on of all processes'."""
        episodes, parts = [], scored.rewards.tolist()
        local = zip(scored.rows, scored.prompts, scored.completions, steps, strict=True)
        for index, (row, prompt, completion, step) in enumerate(local, first):
            rewards = {"reward": _finite(totals[index]), "rewards": self._by_function(parts[index])}
            episodes.append(
                {
                    **self._labeller.labels(row, prompt, {"completion": completion, **rewards}),
                    "version": self.state.global_step,
                    "steps": [rollouts.text_of(prompt, completion) | step],
                    "generation": index % self.num_generations,
                    **rewards,
                }
            )
        return episodes

    def _record_and_draw(self, episodes: list[dict[str, Any]], compared: Any) -> dict[int, Step]:
        """Store the rollouts of all processes, and give the stored step for each row to replace."""
        size, now = self.num_generations, self.state.global_step
        names = [uuid.uuid4().hex for _ in range(len(episodes) // size)]
        self.store.add_many(it | {"group": names[row // size]} for row, it in enumerate(episodes))
        if not self._replay:
            return {}
        compared = compared.reshape(len(names), size, -1)
        unequal = (np.fmax.reduce(compared, axis=1) > np.fmin.reduce(compared, axis=1)).any(axis=1)
        flat = np.flatnonzero(~unequal).tolist()

        self._pool.expire(now)
        available = len(self._pool.groups)
        drawn = self._pool.draw(self.store, len(flat), size, [self.args.seed, self._micro_step])
        for row, episode in enumerate(episodes):
            [step] = episode["steps"]
            if unequal[row // size] and step["advantage"] and step["loss_mask"].any():
                self._pool.groups[names[row // size]] = now, 0

        ages = [now - group[0].version for group in drawn]
        figures = {"flat": len(flat) / len(names), "replayed": len(drawn) / len(names)}
        figures |= {"available": available} | ({"age": sum(ages) / len(ages)} if ages else {})
        for name, value in figures.items():
            self._log_figure(f"replay/{name}", value)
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

    def _on_save(self, checkpoint: Path) -> None:
        if self.accelerator.is_main_process:
            self._pool.save(checkpoint / _STATE_FILE)

    def _on_resume(self, checkpoint: Path) -> None:
        path = checkpoint / _STATE_FILE
        if self._replay and self.accelerator.is_main_process and path.exists():
            self._pool.load(path)
            if self._pool.groups and not self.store.count(F.group.isin(list(self._pool.groups))):
                warn(
                    f"{self.store!r} has none of the rollouts that {checkpoint} could replay. "
                    "Pass the store of the run that you resume as store=."
                )


def _finite(reward: float) -> float | None:
    return reward if math.isfinite(reward) else None


def _unsupported(what: str) -> ArgumentError:
    return ArgumentError(
        f"ReplayGRPOTrainer stores rollouts of text alone, so it cannot handle {what}. For images "
        "use GRPOTrainer. With vLLM, avoid a sampling_mask by leaving out top_p, top_k, min_p and "
        "structured outputs."
    )
