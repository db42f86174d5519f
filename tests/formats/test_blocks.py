"""PyArrow gives what the `csv` module and Python's `float` give, or is not used."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relive.formats.steps.csv import blocks
from relive.formats.tables.arrow import column_of
from relive.formats.tables.cells import Use, from_values
from tests.formats.support import read_steps, saved

HARD = """0.0 -0.0 0e999 1e23 8.41e21 9007199254740993.0 9007199254740992.5 4.9e-324 1e309 1e-400
2.2250738585072011e-308 2.2250738585072014e-308 1.7976931348623157e308 1.7976931348623159e308
18446744073709551615.0 9999999999999999999e0 9223372036854775807e0 0.000000000000000000001234
1.00000000000000011102230246251565404236316680908203125 5. 1E5 1e+05 00012.5"""


def test_floats_are_rounded_as_python_rounds_them():
    anywhere = np.random.default_rng(0).integers(0x7FF << 52, size=5000).view(np.float64).tolist()
    cells = [*HARD.split(), *map(repr, anywhere), *(f"{-value:.18e}" for value in anywhere)]
    [strings] = blocks.split_regular("\n".join(cells), ",", 1).columns
    assert column_of(strings).values.tobytes() == np.array(list(map(float, cells))).tobytes()


@settings(max_examples=400)
@given(text=st.text('a1 ,,"""#\n\n', max_size=14))
def test_a_block_is_split_as_the_csv_module_splits_it_or_not_at_all(text):
    if (block := blocks.split_regular(text, ",", 2)) is not None:
        reader = csv.reader(io.StringIO(text), skipinitialspace=True, strict=True)
        expected = [(reader.line_num, *map(str.strip, row)) for row in reader if row]
        cells = ([cell.strip() for cell in column.to_pylist()] for column in block.columns)
        assert list(zip(block.lines, *cells, strict=True)) == expected


WORDS = ["1", "+7", "2.5", "", "NA", "nan", "True", "[1,2]", "0x1f", "é", str(2**63), "1,5"]
CELLS = st.one_of(st.text("0129-+.,e", max_size=6), st.sampled_from(WORDS))


@settings(max_examples=400)
@given(
    cells=st.lists(CELLS, min_size=1, max_size=4),
    mark=st.sampled_from([".", ",", None]),
    use=st.sampled_from([Use.VALUE, Use.LABEL]),
)
def test_arrows_strings_mean_what_pythons_mean(cells, mark, use):
    block = blocks.split_regular("".join(f"{cell};x\n" for cell in cells), ";", 2)
    found, expected = column_of(block.columns[0], use, mark), from_values(cells, use, mark)
    assert bool(found.fault) == bool(expected.fault)
    if not found.fault and not expected.missing.all():
        assert found.values.dtype == expected.values.dtype
        np.testing.assert_equal(found.missing, expected.missing)
        np.testing.assert_equal(found.values, expected.values)
        assert found.labels == expected.labels


@pytest.mark.parametrize("has_arrow", [True, False])
def test_a_long_file_reads_the_same_without_pyarrow(has_arrow, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "_has_arrow", lambda: has_arrow)
    rows = [f'"[{i},0.5]",{2**64 - 1 - i},{i / 8}' for i in range(5000)]
    steps, _ = read_steps(saved(tmp_path, "obs,action,reward", *rows))
    assert steps["obs"] == [[i, 0.5] for i in range(5000)]
    assert steps["action"] == [2**64 - 1 - i for i in range(5000)]
    assert steps["reward"] == [i / 8 for i in range(5000)]
