"""Lazily decoded rows."""

from hypothesis import given
from hypothesis import strategies as st
from msgspec import Raw

from reports.models.serialization import encode_msgpack
from reports.rendering.rows import LazyRows


@given(st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=4), max_size=5), st.slices(20))
def test_lazy_rows_behave_like_a_list(chunks, row_slice):
    rows = LazyRows(["value"], [Raw(encode_msgpack([[value] for value in chunk])) for chunk in chunks])
    expected = [{"value": value} for chunk in chunks for value in chunk]
    assert len(rows) == len(expected)
    assert list(rows) == expected
    assert list(reversed(rows)) == expected[::-1]
    assert rows[row_slice] == expected[row_slice]
    assert [rows[index] for index in range(-len(expected), len(expected))] == expected * 2
