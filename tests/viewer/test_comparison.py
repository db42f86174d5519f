"""Where the attempts of a group part."""

from itertools import chain

from hypothesis import given
from hypothesis import strategies as st

from relive.viewer._store.comparison import compare
from relive.viewer._store.transcript import turns_of
from tests.viewer.support import called, get, said


def outline(left, right):
    """The length of the shared start, and each row's tools or words."""

    def word(turn):
        return turn and (turn.calls[0].name if turn.calls else turn.passages[0].text)

    shared, rows = compare(turns_of(left), turns_of(right))
    return len(shared), [(word(row.left), word(row.right), row.calls_differ) for row in rows]


def test_calls_line_up_however_much_is_said_between_them():
    start = [said("system", "rules"), *called("login")]
    left = [*start, said("user", "a"), said("user", "b"), *called("look"), *called("pay", to=1)]
    right = [*start, said("user", "c"), *called("look"), *called("think"), *called("pay", to=2)]
    assert outline(left, right) == (
        2,
        [
            ("a", "c", False),
            ("b", None, False),
            ("look", "look", False),
            (None, "think", True),
            ("pay", "pay", True),
        ],
    )


def test_ids_timings_and_the_spelling_of_json_make_no_difference():
    def attempt(id, arguments):
        call = {"id": id, "function": {"name": "f", "arguments": arguments}}
        asking = said("assistant", None, tool_calls=[call], latency=len(id))
        return [asking, said("tool", "ok", tool_call_id=id)]

    assert outline(attempt("a", '{"x": 1, "y": 2}'), attempt("bb", '{"y":2,"x":1}')) == (1, [])
    assert outline(attempt("a", '{"x": 1}'), attempt("a", '{"x": true}'))[0] == 0


def test_calls_made_at_once_line_up_with_the_same_made_in_turn():
    calls = [{"function": {"name": name, "arguments": "{}"}} for name in "ab"]
    at_once = [said("assistant", None, tool_calls=calls), said("tool", "ok"), said("tool", "ok")]
    assert outline(at_once, [*called("a"), *called("b")]) == (2, [])


def test_plain_steps_differ_by_any_value_however_long():
    def attempt(move, last):
        return [{"action": "go", "move": move}, {"action": "end", "board": [0] * 99 + [last] + [9]}]

    assert outline(attempt("up", 1), attempt("down", 1))[0] == 0
    assert outline(attempt("up", 1), attempt("up", 2))[0] == 1


PARTS = st.lists(
    st.builds(lambda text: [said("user", text)], st.sampled_from("xy"))
    | st.builds(called, st.sampled_from("fg"), n=st.integers(0, 1)),
    max_size=8,
)


@given(PARTS, PARTS)
def test_every_turn_shows_once_and_in_order_and_the_first_row_differs(left, right):
    ours, theirs = (turns_of([*chain(*parts)], side) for side, parts in enumerate((left, right)))
    shared, rows = compare(ours, theirs)
    assert left[: len(shared)] == right[: len(shared)]
    assert not (rows and rows[0].same)
    assert shared + [row.left for row in rows if row.left] == ours
    assert [row.right for row in rows if row.right] == theirs[len(shared) :]


def test_of_many_long_attempts_the_best_and_worst_are_compared_where_they_differ(view, store):
    start = [said("user", f"turn {number}") for number in range(70)]
    store.add_many(
        {"id": n, "task": "t", "reward": n, "steps": [*start, *called("pick", n=f"no{n}")]}
        for n in range(16)
    )
    url = view(store)
    answer = get(url, "/group", task="t")
    assert "The first difference comes after 70 shared turns" in answer.text
    assert answer.marks() == ["no15", "no0"] * 2
    assert [row[-1] for row in answer.rows("attempts")[-2:]] == [
        'pick {"n": "no1"}',
        'pick {"n": "no0"}',
    ]
    assert get(url, "/group", task="t", a=3, b=8).marks() == ["no3", "no8"] * 2
    assert get(url, "/group", task="t", b=8).marks()[1] == "no8"


def test_a_difference_far_down_has_a_link_to_its_page(view, store):
    for id in "ab":
        talk = [said("user", f"{id}{number}") for number in range(230)]
        store.add(task="t", steps=[*talk, *called("pick", n=id)])
    url = view(store)
    first = get(url, "/group", task="t")
    (later,) = [link for link in first.links() if "turns=2" in link and link.count("a=") == 1][:1]
    assert "First different call" not in first.text
    assert "First different call" in get(url, later).text


def test_the_summary_shows_and_marks_what_differs_in_long_or_similar_arguments(view, store):
    def attempt(card, paid_bags):
        booking = called("book", flights=["HAT001"] * 20, card=card)
        return [*booking, *called("bags", total=1, free=0, paid=paid_bags)]

    store.add(task="t", steps=attempt("visa", 0), reward=1)
    store.add(task="t", steps=attempt("gift", 1), reward=0)
    summary = get(view(store), "/group", task="t")
    summary.body = summary.body.split(b'id="attempts"')[0]
    assert summary.marks() == ["visa", "gift", '"paid":', '"paid":']
