"""The training sets, loaded by `datasets` and fed to TRL's own trainers."""

import json
import math
from pathlib import Path

import datasets
import numpy as np
import pytest
import tokenizers
import transformers
import trl

from relive import EpisodeStore, formats
from tests.formats.agents.samples import OPENAI_MESSAGES, TOOL, call, chat


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)


def load(store, path, format, **options):
    formats.write_with_report(store, path, format, **options)
    kind = "parquet" if path.suffix == ".parquet" else "json"
    cache = str(path.parent / "cache")
    return datasets.load_dataset(kind, data_files=str(path), split="train", cache_dir=cache)


@pytest.fixture(scope="module")
def store():
    other_call = {**OPENAI_MESSAGES[2], "tool_calls": [call('{"city": 5, "days": [1, 2]}')]}
    parts = [{"type": "text", "text": "Look \ud83d"}, {"type": "image_url", "image_url": {}}]
    store = EpisodeStore()
    store.add(task="rain", steps=OPENAI_MESSAGES, tools=[TOOL], success=True)
    store.add(task="rain", steps=[*OPENAI_MESSAGES[:2], other_call], tools=[TOOL], success=False)
    store.add(task="look", steps=chat(parts, "A cat."), success=True)
    store.add(task="look", steps=chat(parts, "42"), success=False)
    return store


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    """A one-layer model with a tokenizer of bytes, and a real chat template that renders tools."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: index for index, token in enumerate(alphabet)}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|im_end|>", pad_token="<pad>"
    )
    tokenizer.chat_template = (
        Path(trl.__file__).parent / "chat_templates/qwen2_5.jinja"
    ).read_text()
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
    )
    folder = tmp_path_factory.mktemp("model")
    transformers.set_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder), tokenizer


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["set.jsonl", "set.parquet"])
@pytest.mark.parametrize(
    ("format", "rows", "column"),
    [("sft", 4, "input_ids"), ("dpo", 2, "chosen_ids"), ("kto", 4, "completion_ids")],
)
def test_the_trainer_takes_the_set(format, rows, column, name, store, model_folder, tmp_path):
    folder, tokenizer = model_folder
    options = getattr(trl, f"{format.upper()}Config")(
        output_dir=tmp_path / "out",
        max_steps=2,
        per_device_train_batch_size=2,
        max_length=2048,
        use_cpu=True,
        bf16=False,
        report_to="none",
        save_strategy="no",
    )
    trainer = getattr(trl, f"{format.upper()}Trainer")(
        model=folder,
        args=options,
        train_dataset=load(store, tmp_path / name, format),
        processing_class=tokenizer,
    )
    assert len(trainer.train_dataset) == rows
    seen = "".join(tokenizer.decode(row[column]) for row in trainer.train_dataset)
    assert '{"name": "weather", "arguments": {"city": "Zürich"}}' in seen
    assert 0 < trainer.train().training_loss < math.inf


def test_a_large_set_loads_when_its_first_tool_call_comes_late(tmp_path):
    store = EpisodeStore()
    store.add_many({"task": n, "steps": chat(f"q{n}", "word " * 20_000)} for n in range(120))
    store.add(task="rain", steps=OPENAI_MESSAGES, tools=[TOOL])
    rows = load(store, tmp_path / "set.jsonl", "sft")
    lines = (tmp_path / "set.jsonl").read_text().splitlines()
    assert len(rows) == 121
    assert list(rows) == [{"tools": None, **json.loads(line)} for line in lines]


@pytest.fixture(scope="module")
def vision_model(model_folder):
    """A one-layer LLaVA, which sees an image as four tokens, and its processor."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_folder[0])
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image>"]})
    template = (
        "{% for m in messages %}{{ m.role }}: {% for part in m.content %}"
        "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}\n{% endfor %}"
    )
    processor = transformers.LlavaProcessor(
        transformers.CLIPImageProcessorPil(size={"shortest_edge": 8}, crop_size=8),
        tokenizer,
        patch_size=4,
        num_additional_image_tokens=1,
        vision_feature_select_strategy="default",
        chat_template=template,
    )
    tiny = {"hidden_size": 8, "intermediate_size": 8}
    tiny |= {"num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(image_size=8, patch_size=4, **tiny),
        text_config=transformers.LlamaConfig(vocab_size=len(tokenizer), **tiny),
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        vision_feature_layer=-1,
    )
    return transformers.LlavaForConditionalGeneration(config), processor


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["set.jsonl", "set.parquet"])
def test_the_vision_trainer_sees_the_images(name, vision_model, tmp_path):
    model, processor = vision_model
    dark, light = (np.full((8, 8, 3), shade, np.uint8) for shade in (0, 255))
    screenshot = {**OPENAI_MESSAGES[3], "content": [{"type": "image", "image": light}]}
    store = EpisodeStore()
    store.add(task="text", steps=chat("2+2?", "4"))
    store.add(task="screen", steps=[{"observation": dark, "action": "click"}])
    store.add(task="tool", steps=[*OPENAI_MESSAGES[:3], screenshot, OPENAI_MESSAGES[4]])
    rows = load(store, tmp_path / name, "sft", images=True)
    options = trl.SFTConfig(
        output_dir=tmp_path / "out",
        max_steps=1,
        per_device_train_batch_size=3,
        max_length=None,
        use_cpu=True,
        bf16=False,
        report_to="none",
        save_strategy="no",
    )
    trainer = trl.SFTTrainer(model, options, train_dataset=rows, processing_class=processor)
    batch = trainer.data_collator(list(rows))
    assert (batch["input_ids"] == model.config.image_token_id).sum(1).tolist() == [0, 4, 4]
    assert (batch["pixel_values"].mean((1, 2, 3)) > 0).tolist() == [False, True]
    assert 0 < trainer.train().training_loss < math.inf
