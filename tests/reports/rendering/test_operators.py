"""Exact arithmetic in templates: floats beside totals, and running totals."""

from decimal import Decimal

import pytest

from reports.rendering.sandbox.environment import SandboxedMailEnvironment

ROWS = [{"amount": 100.0}, {"amount": None}, {"amount": 0.1}]


def evaluate(expression):
    variables = {"rows": ROWS, "limit": 100.1, "nan": float("nan")}
    return SandboxedMailEnvironment({}).compile_expression(expression)(variables)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("rows|total('amount') > limit", False),
        ("limit < rows|total('amount')", False),
        ("rows|total('amount') == 100.1", True),
        ("100.1 <= rows|total('amount') <= limit", True),
        ("limit in [100.1]", True),
        ("limit not in [1] and 1 != 2 >= 2", True),
        ("2 < 1 < undefined_name", False),
        ("nan < limit", False),
        ("[1, 2]|select('gt', 1)|list == [2]", True),
        ("rows|total('amount') * 0.15", Decimal("15.015")),
        ("limit - rows|total('amount')", Decimal(0)),
        ("limit / 2", 50.05),
        ("'%d%%' % 5 + '!'", "5%!"),
    ],
)
def test_float_stands_for_the_number_that_it_prints_as(expression, expected):
    result = evaluate(expression)
    assert (result, type(result)) == (expected, type(expected))


def test_running_total_is_exact_and_skips_nulls():
    rows = evaluate("rows|running_total('amount', 'balance', start=0.2)")
    assert [row["balance"] for row in rows] == [Decimal("100.2"), Decimal("100.2"), Decimal("100.3")]
    assert evaluate("rows|running_total('amount', start=none)")[0] == {"amount": 100, "running_total": 100}
    assert ROWS[0] == {"amount": 100}


@pytest.mark.parametrize(
    ("arguments", "message"), [("'price'", "no column 'price'"), ("'amount', start='x'", "`start` of running_total")]
)
def test_running_total_names_an_invalid_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        evaluate(f"rows|running_total({arguments})")
