"""One short exchange, with a tool call, as each format writes it."""

import json

from relive import formats

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOL = {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}
ASK, RESULT, ANSWER = "Rain in Zürich?", "12 mm", "Yes."
ARGUMENTS = {"city": "Zürich"}


def call(arguments):
    return {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": arguments}}


OPENAI_MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": ASK},
    {"role": "assistant", "content": None, "tool_calls": [call(json.dumps(ARGUMENTS))]},
    {"role": "tool", "tool_call_id": "c1", "content": RESULT},
    {"role": "assistant", "content": ANSWER},
]
PLAIN_MESSAGES = [
    *OPENAI_MESSAGES[:2],
    {"role": "assistant", "content": "", "tool_calls": [call(ARGUMENTS)]},
    *OPENAI_MESSAGES[3:],
]

RECORDS = {
    "openai": {"messages": OPENAI_MESSAGES, "tools": [TOOL]},
    "tau-bench": {"task_id": 7, "trial": 2, "reward": 1.0, "info": {}, "traj": OPENAI_MESSAGES},
    "relive": {"task": "rain", "steps": OPENAI_MESSAGES, "reward": 0.5, "level": 2},
    "anthropic": {
        "system": [{"type": "text", "text": "Be brief."}],
        "tools": [{"name": "weather", "input_schema": SCHEMA}],
        "messages": [
            {"role": "user", "content": ASK},
            {
                "role": "assistant",
                "content": [
                    {"type": "tool_use", "id": "c1", "name": "weather", "input": ARGUMENTS}
                ],
            },
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "c1", "content": RESULT}],
            },
            {"role": "assistant", "content": [{"type": "text", "text": ANSWER}]},
        ],
    },
    "responses": {
        "responses_create_params": {
            "instructions": "Be brief.",
            "input": ASK,
            "tools": [{"type": "function", "name": "weather", "parameters": SCHEMA}],
        },
        "response": {
            "output": [
                {
                    "type": "function_call",
                    "call_id": "c1",
                    "name": "weather",
                    "arguments": json.dumps(ARGUMENTS),
                },
                {"type": "function_call_output", "call_id": "c1", "output": RESULT},
                {
                    "type": "message",
                    "role": "assistant",
                    "content": [{"type": "output_text", "text": ANSWER, "annotations": []}],
                },
            ]
        },
        "reward": 0.25,
        "_ng_task_index": 3,
    },
    "atif": {
        "schema_version": "ATIF-v1.6",
        "session_id": "s1",
        "agent": {"name": "forecaster", "tool_definitions": [TOOL]},
        "steps": [
            {"step_id": 1, "source": "system", "message": "Be brief."},
            {"step_id": 2, "source": "user", "message": ASK},
            {
                "step_id": 3,
                "source": "agent",
                "message": "",
                "tool_calls": [
                    {"tool_call_id": "c1", "function_name": "weather", "arguments": ARGUMENTS}
                ],
                "observation": {"results": [{"source_call_id": "c1", "content": RESULT}]},
            },
            {"step_id": 4, "source": "agent", "message": ANSWER},
        ],
    },
    "sharegpt": {
        "id": "a1",
        "system": "Be brief.",
        "tools": json.dumps([TOOL["function"]]),
        "conversations": [
            {"from": "human", "value": ASK},
            {
                "from": "function_call",
                "value": json.dumps({"name": "weather", "arguments": ARGUMENTS}),
            },
            {"from": "observation", "value": RESULT},
            {"from": "gpt", "value": ANSWER},
        ],
    },
    "verl": {"input": ASK, "output": ANSWER, "score": 1.0, "step": 4},
    "trl": {"prompt": OPENAI_MESSAGES[:2], "completion": OPENAI_MESSAGES[2:], "label": True},
    "verifiers": {
        "example_id": 3,
        "task": "weather",
        "prompt": OPENAI_MESSAGES[:2],
        "completion": [
            {"role": "assistant", "tool_calls": [json.dumps(call(json.dumps(ARGUMENTS)))]},
            *OPENAI_MESSAGES[3:],
        ],
        "reward": 1.0,
        "info": {"oai_tools": [TOOL]},
    },
    "verifiers-traces": {
        "env": {"id": "weather"},
        "task": {"key": "k3"},
        "traces": [
            {
                "tools": [{"type": "function", **TOOL["function"]}],
                "nodes": [
                    {"message": OPENAI_MESSAGES[0], "token_ids": [7], "mask": [False]},
                    {"message": OPENAI_MESSAGES[1], "parent": 0},
                    {"message": OPENAI_MESSAGES[2], "parent": 1, "sampled": True},
                    {"message": OPENAI_MESSAGES[3], "parent": 2},
                    {"message": OPENAI_MESSAGES[4], "parent": 3, "sampled": True},
                ],
                "rewards": {"right": {"score": 1.0, "weight": 2.0}},
            }
        ],
    },
    "trl-completions": {"step": 2, "prompt": ASK, "completion": ANSWER, "fit": 1, "advantage": 0},
    "swe-agent": {
        "trajectory": [],
        "history": [
            *OPENAI_MESSAGES[:3],
            {"role": "tool", "tool_call_ids": ["c1"], "content": RESULT},
            OPENAI_MESSAGES[4],
        ],
        "info": {"exit_status": "submitted"},
    },
    "aworld": {
        "id": "row1",
        "exp_meta": {"task_id": "t1", "task_name": "rain", "agent_id": "a", "step": 1},
        "exp_data": {"state": {"content": ASK}, "actions": [{"text": ANSWER}], "reward_t": 1},
    },
}


INSPECT_RUN = {"task": "rain", "run_id": "r1", "model": "m"}
INSPECT_SAMPLE = {
    "id": 1,
    "epoch": 1,
    "messages": [
        OPENAI_MESSAGES[0],
        {"role": "user", "content": [{"type": "text", "text": "attachment://a1"}]},
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"id": "c1", "function": "weather", "arguments": ARGUMENTS}],
        },
        *OPENAI_MESSAGES[3:],
    ],
    "scores": {"match": {"value": "C"}},
    "events": [{"event": "model", "tools": [TOOL["function"]]}],
    "attachments": {"a1": ASK},
}


def chat(ask, answer):
    return [{"role": "user", "content": ask}, {"role": "assistant", "content": answer}]


def save(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def episodes_in(path, **options):
    store, _ = formats.read_with_report(path, **options)
    with store:
        return list(store)


def contents(episodes):
    """Everything but the time of the import."""
    return [{**episode.to_dict(), "created": None} for episode in episodes]
