"""What `ReplayGRPOTrainer` would upload, with the two calls to the Hub replaced."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from huggingface_hub import HfApi
from huggingface_hub.utils import filter_repo_objects

from relive import ArgumentError, EpisodeStore, StorageError
from tests.integrations.grpo import trainer_of, weights

pytestmark = pytest.mark.usefixtures("one_torch_thread")

SAVING = {"save_strategy": "steps", "save_steps": 2, "max_steps": 4, "shuffle_dataset": False}
PUSHING = {"push_to_hub": True, "hub_strategy": "all_checkpoints", "hub_always_push": True}


@pytest.fixture
def uploaded(monkeypatch):
    names = set()

    def upload_folder(self, *, folder_path, ignore_patterns=None, **_):
        files = [str(it.relative_to(folder_path)) for it in Path(folder_path).rglob("*")]
        names.update(filter_repo_objects(files, ignore_patterns=ignore_patterns))
        return SimpleNamespace(done=lambda: True, result=lambda: None)

    monkeypatch.setattr(HfApi, "upload_folder", upload_folder)
    monkeypatch.setattr(HfApi, "create_repo", lambda *_, **__: SimpleNamespace(repo_id="me/it"))
    return names


def assert_only_the_model_went(uploaded):
    assert "model.safetensors" in uploaded
    assert not [name for name in uploaded if "rollouts" in name]


@pytest.mark.parametrize("named", [False, True])
def test_an_earlier_run_resumes_and_its_rollouts_stay_private(tmp_path, uploaded, named):
    options = {"store": tmp_path / "rollouts.db"} if named else {}
    unbroken = trainer_of(tmp_path, SAVING, **options)
    unbroken.train()
    unbroken.store.close()
    assert (tmp_path / "rollouts.db").exists()

    resumed = trainer_of(tmp_path, SAVING | PUSHING, **options)
    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-2"))
    resumed.push_to_hub()
    assert_only_the_model_went(uploaded)
    assert torch.equal(weights(resumed), weights(unbroken))
    assert len(resumed.store) == len(trainer_of(tmp_path, **options).store) == 12 * (4 + 2)


def test_a_push_by_hand_leaves_the_rollouts_out(tmp_path, uploaded):
    trainer = trainer_of(tmp_path, {"max_steps": 1})
    trainer.train()
    with EpisodeStore(tmp_path / "rollouts.db"), pytest.raises(StorageError, match="elsewhere"):
        trainer.push_to_hub()
    assert not uploaded
    trainer.push_to_hub()
    assert_only_the_model_went(uploaded)
    assert len(trainer.store) == 12


@pytest.mark.usefixtures("uploaded")
def test_a_store_that_would_be_uploaded_is_refused(tmp_path):
    for store in (tmp_path / "mine.db", EpisodeStore(tmp_path / "logs" / "_mine.db")):
        with pytest.raises(ArgumentError, match=r"mine\.db would be uploaded"):
            trainer_of(tmp_path, PUSHING, store=store)
    trainer_of(tmp_path, PUSHING, store=tmp_path / "_mine.db")
    EpisodeStore(tmp_path / "rollouts.db").close()
    with pytest.raises(ArgumentError, match=r"rollouts\.db would be uploaded"):
        trainer_of(tmp_path, PUSHING, store=EpisodeStore())
