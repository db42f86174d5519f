"""The compiled short cut reads what Python reads, bit for bit, or gives up."""

import csv
import io

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from relive.formats.steps.csv.blocks import scanned
from relive.formats.tables.cells import Use, from_values

HARD = """0.0 -0.0 0e999 1e23 8.41e21 9007199254740993.0 9007199254740992.5 4.9e-324 1e309 1e-400
2.2250738585072011e-308 2.2250738585072014e-308 1.7976931348623157e308 1.7976931348623159e308
18446744073709551615.0 9999999999999999999e0 9223372036854775807e0 0.000000000000000000001234
1.00000000000000011102230246251565404236316680908203125 5. 1E5 1e+05 00012.5"""


def test_a_number_may_have_any_count_of_digits_on_either_side():
    digits = "9071234568" * 3
    cells = [
        f"{'0' * zeros}{digits[:whole]}.{'0' * zeros}{digits[:fraction]}"
        for zeros in (1, 9, 25)
        for whole in range(22)
        for fraction in range(27)
    ]
    [column] = scanned("\n".join(cells).encode(), ",", ".", [Use.VALUE]).columns
    assert column.values.tolist() == list(map(float, cells))


def test_lists_in_cells_keep_their_shape_and_an_odd_one_is_noticed():
    def column(*cells):
        return scanned("\n".join(cells).encode(), ";", ".", [Use.VALUE]).columns[0]

    assert column("[[1, 2.5],[3,4]]", "[[5,6], [7,-8e1]]").values.tolist() == [
        [[1, 2.5], [3, 4]],
        [[5, 6], [7, -80]],
    ]
    assert column("[1,2]", f"[3,{2**53 + 1}]").values.tolist() == [[1, 2], [3, 2**53 + 1]]
    for odd in ("[3]", "[3,4,5]", "[3,4]x", "[[3,4]]", "[3,x]"):
        assert column("[1,2]", odd).fault.row == 1


def test_ids_that_differ_in_any_one_byte_stay_apart():
    ids = [f"{'a' * before}{mark}{'a' * 9}" for before in range(18) for mark in "bbc"]
    [column] = scanned("\n".join(ids).encode(), ",", ".", [Use.LABEL]).columns
    assert [column.labels[code] for code in column.values] == ids
    assert len(column.labels) == 36


def test_floats_are_rounded_as_python_rounds_them():
    rng = np.random.default_rng(0)
    anywhere = rng.integers(0x7FF << 52, size=40_000).view(np.float64).tolist()
    digits, powers = (
        rng.integers(10**19, size=40_000, dtype=np.uint64),
        rng.integers(-345, 300, 40_000),
    )
    halfway = ((rng.integers(2**52, 2**53, 10_000) * 2 + 1) << rng.integers(0, 9, 10_000)).tolist()
    cells = [
        *HARD.split(),
        *map(repr, anywhere),
        *(f"{-value:.18e}" for value in anywhere),
        *(f"{d}e{p}" for d, p in zip(digits.tolist(), powers.tolist(), strict=True)),
        *(f"{value + nudge}e0" for value in halfway for nudge in (-1, 0, 1)),
        *map(repr, rng.normal(size=40_000).astype(np.float32).tolist()),
    ]
    [column] = scanned("\n".join(cells).encode(), ",", ".", [Use.VALUE]).columns
    assert column.values.tobytes() == np.array([float(cell) for cell in cells]).tobytes()


CELLS = st.one_of(
    st.text('0129-+.,e "', max_size=6),
    st.text("[[]],, 1.-e", max_size=9),
    st.text("ab", min_size=7, max_size=18),
    st.sampled_from(
        ["1", "2.5", "", "NA", "nan", "True", "[1,2]", "[0.5, -2]", "[1,]", "é", str(2**63), "1,5"]
    ),
)


@settings(max_examples=400)
@given(
    rows=st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4),
    mark=st.sampled_from([".", ",", None]),
    separator=st.sampled_from(",;"),
)
def test_a_block_gives_what_the_general_reader_gives(rows, mark, separator):
    text, uses = io.StringIO(), [Use.LABEL, Use.VALUE]
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    found = scanned(text.getvalue().encode(), separator, mark, uses)
    for column, cells, use in (
        zip(found.columns, zip(*rows, strict=True), uses, strict=True) if found else ()
    ):
        expected = from_values(cells, use, mark)
        assert bool(column.fault) == bool(expected.fault)
        if not column.fault:
            np.testing.assert_equal(column.missing, expected.missing)
            np.testing.assert_equal(
                column.values[~column.missing] * 1.0, expected.values[~column.missing] * 1.0
            )
            assert (column.labels or None) == (expected.labels or None)
