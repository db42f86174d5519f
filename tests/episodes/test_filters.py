"""Filters, by example and against a plain Python model."""

import functools
import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relive import EpisodeStore, F, FilterError
from relive.episodes.encoding import keys
from relive.episodes.filters import expressions
from relive.episodes.filters.evaluator import predicate
from relive.episodes.filters.names import Names

NUMBERS = [0, 1, -1, 2, 1.0, 0.5, -0.0, 2**53, 2**53 + 1, 2**70 + 1, -(2**70), 1e300, math.inf]
TEXTS = ["", "a", "A", "ab", "1", "a\0", "\0", "%", "é", "🙂", "x" * 200 + "a", "x" * 200 + "b"]
LITERALS = [*NUMBERS, *TEXTS, True, False]
NESTED = [[], [1], ["ab", "A"], {"z": 1}, {"z": "a"}, {"a": ["ab"], "z": [{"y": "É"}]}]
NESTED += [[{"z": "a"}, {"z": 2}], [{"z": True}, {}, "a"], [[{"z": "x" * 300 + "b"}], ["ab"]]]
VALUES = [*LITERALS, None, math.nan, *NESTED, *NESTED, "a", "a", True]
FIELDS = {
    "task": ["a", "ab", 1, "x" * 200 + "a"],
    "group": [None, "a", 2],
    "reward": [None, 0, 0.5, -1, 2.0**53],
    "quality": [None, 1, 0.5],
    "success": [None, True, False],
    "version": [None, 0, 1, 2, 2**53 + 1],
    "finished": [True, False],
}
NAMES = [
    *FIELDS,
    "id",
    "length",
    "uses",
    "p",
    "q",
    "p.z",
    "p.z.y",
    "steps.p",
    "steps.q",
    "steps.q.z",
]
OPERATORS = {"==": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt}
OPERATORS |= {">=": operator.ge, "!=": operator.ne}

literals = st.sampled_from(LITERALS) | st.sampled_from(["a", 1, True])


def trees_over(names, searched, other=st.nothing()):  # noqa: B008
    names, texts = st.sampled_from(names), st.sampled_from(TEXTS)
    return st.recursive(
        st.tuples(st.sampled_from(list(OPERATORS)), names, literals)
        | st.tuples(st.just("=="), names, literals)
        | st.tuples(st.just("isin"), names, st.lists(literals, max_size=4))
        | st.tuples(st.sampled_from(["contains", "folded"]), names | st.just(searched), texts)
        | st.tuples(st.just("is_null"), names, st.none())
        | other,
        lambda inner: (
            st.tuples(st.just("not"), inner)
            | st.tuples(st.sampled_from(["and", "or"]), inner, inner)
        ),
        max_leaves=4,
    )


trees = trees_over(
    [*NAMES, *NAMES[-7:]], "steps", st.tuples(st.just("any"), trees_over(["p", "q", "q.z"], "q"))
)


def random_episodes(count):
    rng = np.random.default_rng(0)

    def pick(options):
        return options[rng.integers(len(options))]

    def pairs():
        return {name: pick(VALUES) for name in "pq" if rng.random() < 0.8}

    return [
        {name: pick(options) for name, options in FIELDS.items()}
        | {"id": pick([n, f"a{n}"]), "steps": [pairs() for _ in range(rng.integers(3))], **pairs()}
        for n in range(count)
    ]


def kind(value):
    return float if type(value) is int else type(value)


def reached(value, parts):
    if not parts:
        return [value]
    if isinstance(value, list):
        return [found for item in value for found in reached(item, parts)] or [None]
    return reached(value.get(parts[0]), parts[1:]) if isinstance(value, dict) else [None]


def texts_in(value):
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in texts_in(item)]
    return [value] if isinstance(value, str) else []


def passes(op, value, literal):
    if op == "is_null":
        return value is None
    if op == "isin":
        return any(kind(value) is kind(item) and value == item for item in literal)
    if op in OPERATORS:
        return kind(value) is kind(literal) and OPERATORS[op](value, literal)
    fold = str.lower if op == "folded" else str
    if isinstance(value, list):
        if any(isinstance(item, str) and fold(item) == fold(literal) for item in value):
            return True
        value = [item for item in value if not isinstance(item, str)]
    return any(fold(literal) in fold(text) for text in texts_in(value))


def holds(tree, episode, step=None, prefix=""):
    op, *operands = tree
    if op in ("and", "or", "not"):
        results = [holds(part, episode, step, prefix) for part in operands]
        return all(results) if op == "and" else any(results) if op == "or" else not results[0]
    steps = episode["steps"] if step is None else [step]
    if op == "any":
        return any(holds(operands[0], episode, some, "steps.") for some in steps)
    name, literal = prefix + operands[0], operands[1]
    if op == "!=":
        return not holds(("==", name, literal), episode, step)
    root, parts = {**episode, "length": len(episode["steps"]), "uses": 0}, name.split(".")
    if parts[0] == "steps":
        values = [value for some in steps for value in reached(some, parts[1:])]
    else:
        values = reached(root, parts)
    return any(passes(op, value, literal) for value in values)


def as_object(tree):
    op, *operands = tree
    if op in ("and", "or", "not"):
        combine = {"and": operator.and_, "or": operator.or_, "not": operator.invert}[op]
        return combine(*map(as_object, operands))
    if op == "any":
        return F.steps.any(as_object(operands[0]))
    name, literal = F[operands[0]], operands[1]
    if op == "folded":
        return name.contains(literal, ignore_case=True)
    if op == "is_null":
        return name.is_null()
    return OPERATORS[op](name, literal) if op in OPERATORS else getattr(name, op)(literal)


def as_text(tree):
    op, *operands = tree
    if op == "any":
        return f"steps.any({as_text(operands[0])})"
    if op == "not":
        return f"not ({as_text(operands[0])})"
    if op in ("and", "or"):
        return f"({as_text(operands[0])}) {op} ({as_text(operands[1])})"
    name, literal = operands[0], repr(operands[1]).replace("inf", "1e999")
    forms = {"isin": f"{name} in {literal}", "contains": f"{literal} in {name}"}
    forms["folded"] = f"{name}.contains({literal}, ignore_case=True)"
    return (forms | {"is_null": f"{name} is None"}).get(op, f"{name} {op} {literal}")


@pytest.fixture
def _small_allowance(monkeypatch):
    """So that small stores take the path of large ones, and scan outside the transaction."""
    monkeypatch.setattr("relive.episodes.filters.search._ALLOWANCE", 30)


@pytest.mark.usefixtures("_small_allowance")
def test_random_filters_agree_with_the_model(store):
    episodes = random_episodes(120)
    store.add_many(episodes)
    stored = list(store)

    @settings(max_examples=2 * settings().max_examples)
    @given(trees)
    def check(tree):
        where = as_object(tree)
        expected = [episode["id"] for episode in episodes if holds(tree, episode)]
        assert [episode.id for episode in store.query(where, order_by=None)] == expected
        assert store.count(as_text(tree)) == store.count(repr(where).replace("inf", "1e999"))
        assert store.count(as_text(tree)) == len(expected)
        steps = [e["id"] for e in episodes for step in e["steps"] if holds(tree, e, step)]
        assert [episode_id for episode_id, _ in store.steps(where)] == steps
        assert [episode_id for episode_id, _ in store.steps(where, limit=5, offset=3)] == steps[3:8]
        assert store.count_steps(where) == len(steps)
        assert [it.id for it in store.query(where, limit=3, offset=2)] == expected[::-1][2:5]
        assert [episode.id for episode in store.iterate(where)] == expected
        assert store.stats(where=where)["count"] == len(expected)
        meaning = predicate(store._database.read(lambda tx: Names().resolve(tx, where, [])))
        assert [episode.id for episode in stored if meaning(episode, None)] == expected

    check()


@pytest.mark.usefixtures("_small_allowance")
def test_draws_under_random_filters_agree_with_the_model(store):
    episodes = random_episodes(400)
    store.add_many(episodes)

    @given(
        trees.filter(lambda tree: "uses" not in repr(tree)), st.sampled_from([None, "p", "version"])
    )
    def check(tree, balance):
        matches = [e for e in episodes if e["finished"] and holds(tree, e)]
        drawn = {e.id for e in store.sample(3, where=as_object(tree), balance=balance)}
        assert drawn <= {episode["id"] for episode in matches}
        assert len(drawn) == min(3, len(matches))
        groups = store.sample_groups(2, where=as_object(tree))
        cohorts = {}
        for e in matches:
            key = ("task", e["task"]) if e["group"] is None else e["group"]
            cohorts.setdefault(key, []).append(e["id"])
        assert len(groups) == min(2, len(cohorts))
        assert all([episode.id for episode in group] in cohorts.values() for group in groups)

    check()


numbers = st.integers(-(2**1000), 2**1100) | st.integers(2**53, 2**54) | st.floats(allow_nan=False)


@given(st.tuples(numbers, numbers) | st.tuples(st.text(), st.text()))
def test_keys_sort_as_their_values_do(pair):
    left, right = map(keys.encode, pair)
    assert (left < right, left == right) == (pair[0] < pair[1], pair[0] == pair[1])
    assert keys.decode(left) == pair[0]


def test_a_comparison_keeps_to_the_kind_of_its_literal(store):
    store.add_many({"task": "t", "level": level} for level in (1, 4, "hard"))
    assert [episode.tags["level"] for episode in store.query(F.level >= 2)] == [4]
    assert list(store.stats(by="level")) == ["hard", 1, 4]
    assert (store.count(F.level != 4), store.count(F.level == True)) == (2, 0)  # noqa: E712


@pytest.fixture
def levels():
    store = EpisodeStore()
    for level in range(5):
        steps = [{"agent": "coder" if level % 2 else "critic", "log": "x" * 100 * level}]
        store.add(task=f"t{level}", level=level, success=level > 2, steps=steps, **{"my tag": 1})
    return store


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("level >= 2 and task in ('t1', 't2')", [2]),
        ("1 < level <= 3", [2, 3]),
        ("3 > level and not level == 0\n and level != -1", [1, 2]),
        ("success", [3, 4]),
        ("task not in {'t0', 't1'} and '4' not in task", [2, 3]),
        ("(F.level > 3) | F.task.contains('0')", [0, 4]),
        ("tags['my tag'] == 1 and quality is None and level is not None", [0, 1, 2, 3, 4]),
        ("steps.agent == 'coder'", [1, 3]),
        ("tags.agent is None and level < 1", [0]),
        ("unheard_of == 1 or level == 0", [0]),
        (np.int64(3) < F.level, [4]),
        (F.level.isin(np.arange(4, 50_000)), [4]),
        (F.quality.isin([None, 1]) & (F.steps.log == ""), [0]),
    ],
)
def test_filter_forms(levels, where, expected):
    assert [episode.tags["level"] for episode in levels.iterate(where)] == expected


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("steps.any(steps.any(agent == 'a'))", "cannot hold another"),
        ("steps.contains('a', ignore_case=1)", "True or False"),
        ("steps.contains(1)", "takes text"),
        ("level = 2", "Cannot read"),
        ("level >= 2 and", "Cannot read"),
        ("task == t1", "`t1` where it needs a number, text in quotes"),
        ("task in 't1'", "needs a list"),
        ("level + 1 > 2", "needs a name"),
        ("print('x')", "needs a comparison"),
        ("level.__class__ == 1", "needs a name"),
        ("level < None", "is_null"),
        ("steps == 1", "not a whole name"),
        ("'x' in steps.content.lower()", r"lower\(\)` where .* ignore_case"),
        ("not " * 5000 + "success", "nested"),
        ("(" * 5000 + "success" + ")" * 5000, "nested"),
        ("level > " + "1+" * 20_000 + "1", "nested"),
        (" or ".join(["level == 1"] * 501), "at most 500 tests"),
        ("x" * 100_001, "100,000 characters"),
        ({"level": 2}, "must be"),
        ({"field": "level", "op": "between", "value": 1}, "not an operator"),
        ({"field": "level", "op": "eq"}, 'needs a "value"'),
        (F.level, "where must be a filter"),
        (True, "where must be a filter"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_filter_is_explained(levels, where, message):
    with pytest.raises(FilterError, match=message):
        levels.count(where)


@pytest.mark.parametrize(
    "build",
    [
        lambda: bool(F.level == 1),
        lambda: 1 < F.level < 3,
        lambda: F.level in [1, 2],
        lambda: "a" in F.task,
        lambda: F.level >= 2 & F.success,
        lambda: (F.level >= 2) & F.success,
        lambda: F.level == math.nan,
        lambda: F.level == F.version,
        lambda: F.task.isin("abc"),
        lambda: F.steps.any(F.done),
        lambda: F.steps.calls.any(F.id == 1),
        lambda: F.level.isin(range(10**12)),
    ],
)
def test_a_misused_filter_raises_at_once(build):
    with pytest.raises(FilterError):
        build()


def test_a_path_that_leads_to_nothing_counts_as_absent(store):
    calls = [{"function": {"name": "bash"}}]
    store.add(task="t", steps=[{"info": {}, "ids": [1], "both": calls}], calls=calls)
    store.add(task="t", steps=[{"both": {"name": "bash"}}])
    for path in ("info.error", "ids.first", "calls.function"):
        assert store.count(f"steps.{path} is None") == 2
    assert store.count(F.steps.both.name == "bash") == 1


def test_filters_at_the_limits_run(store):
    store.add(task="t", steps=[{"n": "b"}], level=1)
    deep = F.steps.n > "a"
    for depth in range(expressions.MAX_DEPTH):
        deep = (F.steps.n >= "b") & deep if depth % 2 else (F.level == 0) | deep
    wide = functools.reduce(operator.or_, (F.level == n for n in range(expressions.MAX_TESTS)))
    many = F.task.isin([*map(str, range(expressions.MAX_VALUES - 1)), "t"])
    for where in (deep, wide, many):
        assert (store.count(where), len(store.sample_groups(1, where=where))) == (1, 1)
    with pytest.raises(FilterError, match="nested"):
        deep | (F.level == 0)


def test_aworld_conditions_reach_raw_rows_and_flat_steps(make_store):
    raw, flat = make_store(), make_store()
    for n, agent in enumerate(["planner", "coder", "coder", "critic"]):
        meta = {"task_id": f"t{n % 2}", "agent_id": agent, "step": n, "pre_agent": n or None}
        raw.append(meta["task_id"], {"id": n, "exp_meta": meta, "exp_data": {"reward_t": n}})
        step = {"id": n, "agent": agent, "step": n, "pre_agent": n or None, "reward": n}
        flat.append(meta["task_id"], step)

    def test(field, op, value=None):
        return {"field": field, "op": op, "value": value}

    coder = test("exp_meta.agent_id", "eq", "coder")
    for where, expected in [
        (coder, [1, 2]),
        (test("exp_meta.agent_id", "ne", "coder"), [0, 3]),
        (test("exp_meta.agent_id", "like", "c"), [1, 2, 3]),
        (test("exp_meta.agent_id", "not_like", "er"), [3]),
        (test("exp_meta.task_id", "in", ["t1"]), [1, 3]),
        (test("id", "not_in", [0, 1]), [2, 3]),
        (test("exp_meta.pre_agent", "is_null"), [0]),
        (test("exp_meta.pre_agent", "is_not_null"), [1, 2, 3]),
        ({"and_": [coder, test("exp_data.reward_t", "gt", 1)]}, [2]),
        ({"or_": [test("exp_meta.step", "lt", 1), test("exp_meta.step", "gte", 3)]}, [0, 3]),
        ({"or_": [{"and_": [coder, test("exp_meta.step", "lte", 1)]}]}, [1]),
    ]:
        for store in (raw, flat):
            assert sorted(step["id"] for _, step in store.steps(where)) == expected


def test_two_keys_of_a_step_with_one_dotted_name_count_as_the_first(store):
    store.add(task="t", steps=[{"a.b": "x", "a": {"b": "y"}}])
    name = F.steps.a.b
    tests = [name == "x", name.isin(["x", "z"]), name == "y", name.isin(["y", "z"])]
    assert [store.count(test) for test in tests] == [1, 1, 0, 0]
    assert store.check() == []
