import numpy as np

from relive.viewer._store.transcript import turns_of


def calling(*calls):
    listed = [{"id": id, "function": {"name": name, "arguments": "{}"}} for id, name in calls]
    return {"role": "assistant", "content": None, "tool_calls": listed}


def result(text, id=None):
    return {"role": "tool", "content": text, "tool_call_id": id}


def texts(turn):
    return [passage.text for passage in turn.passages]


def pairs(steps):
    calls = [call for turn in turns_of(steps) for call in turn.calls]
    return [(call.name, call.result and texts(call.result)[0]) for call in calls]


def test_results_find_their_calls_in_any_order():
    steps = [calling((1, "a"), (2, "b")), result("B", 2), result("A", 1)]
    assert pairs(steps) == [("a", "A"), ("b", "B")]
    assert len(turns_of(steps)) == 1


def test_a_repeated_id_pairs_with_the_nearest_earlier_call():
    steps = [calling(("x", "a")), calling(("x", "b")), result("B", "x")]
    assert pairs(steps) == [("a", None), ("b", "B")]


def test_results_without_ids_answer_the_last_turns_calls_in_order():
    steps = [calling((1, "old")), calling((2, "a"), (3, "b")), *map(result, "ABC")]
    assert pairs(steps) == [("old", None), ("a", "A"), ("b", "B")]
    assert texts(turns_of(steps)[-1]) == ["C"]


def test_results_kept_on_the_calling_step_are_paired_too():
    step = calling((1, "a")) | {"tool_results": [{"tool_call_id": 1, "content": "A"}]}
    assert pairs([step]) == [("a", "A")]


def test_the_reward_of_a_result_stays_with_it():
    (turn,) = turns_of([calling((1, "a")), result("A", 1) | {"reward": 0.5, "is_error": True}])
    answer = turn.calls[0].result
    assert (answer.step, answer.reward, answer.failed) == (1, 0.5, True)


def test_arguments_that_are_not_json_show_as_they_are():
    step = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": '{"a": '}}]}
    assert turns_of([step])[0].calls[0].arguments.text == '{"a": '


def test_a_chat_that_each_step_repeats_is_shown_once():
    chat = [{"role": "user", "content": text} for text in "abcd"]
    steps = [{"messages": chat[:2]}, {"messages": chat}, {"messages": chat[3:]}]
    assert [(turn.step, *texts(turn)) for turn in turns_of(steps)] == [
        *((0, "a"), (0, "b"), (1, "c"), (1, "d"), (2, "d"))
    ]


def test_a_plain_step_shows_every_key_and_summarises_tokens():
    step = {"note": "n" * 50, "action": "go", "agent": "coder", "token_ids": np.arange(5000)}
    (turn,) = turns_of([step])
    assert texts(turn) == ["go", "n" * 50]
    assert turn.scalars == {"agent": "coder"}
    assert turn.extras[0].text.startswith("int64[5000] from 0 to 4,999")


def test_anthropics_blocks_are_paired_like_tool_calls():
    thought = {"type": "thinking", "thinking": "Hmm"}
    use = {"type": "tool_use", "id": "u", "name": "ls", "input": {"path": "."}}
    answer = {"type": "tool_result", "tool_use_id": "u", "content": "app.py", "is_error": True}
    chat = [{"role": "assistant", "content": [thought, use]}, {"role": "user", "content": [answer]}]
    assert pairs(chat) == pairs([{"messages": chat}]) == [("ls", "app.py")]
    (turn,) = turns_of(chat)
    assert texts(turn) == ["Hmm"]
    assert turn.calls[0].result.failed


def test_a_turn_keeps_its_key_when_steps_arrive_before_and_after_it():
    known = [{"id": "b", "step": 2}, {"step": 3}, {"time": 1.5}, result("x"), result("y")]
    grown = [{"id": "a", "step": 1}, *known[:2], {"step": 3}, *known[2:], result("z")]
    before, after = ([turn.key for turn in turns_of(steps)] for steps in (known, grown))
    assert [after.index(key) for key in before] == [1, 2, 4, 5, 6]


def test_a_repeated_chat_that_holds_arrays_is_shown_once():
    def chat(length):
        return [{"role": "user", "token_ids": np.arange(3) + turn} for turn in range(length)]

    assert len(turns_of([{"messages": chat(1)}, {"messages": chat(3)}])) == 3
    assert len(turns_of([{"messages": chat(1)}, {"messages": chat(3)[1:]}])) == 3
