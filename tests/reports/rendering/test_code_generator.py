"""Differential tests of the optimized output path against stock Jinja and MarkupSafe.

They guard the only use of private Jinja APIs, so Jinja needs no upper version bound.
"""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jinja2.compiler import CodeGenerator
from markupsafe import Markup, escape

from reports.rendering.sandbox.environment import SandboxedMailEnvironment
from reports.rendering.sandbox.escaping import escape_cells, escape_text

SOURCES = {
    "output": "{{ value }}<b>{{ value }}{{ '<' }}{{ none }}{{ 1 }}</b>",
    "expression": "{{ value if value else other }} {{ value ~ other }} {{ [value, other] }} {{ value, other }}",
    "filter": "{{ value|string|upper }} {{ value|string|safe }} {{ [value, other]|join('&') }}",
    "inline_if": "{{ value if false }}{{ other }}",
    "attribute": "{{ value.real|default(other) }} {{ value._private is defined }} {{ {1: value}.values()|first }}",
    "loop": "{% for row in [{'items': value}, {'items': other}] %}{{ loop.index }}{{ row.items }}{% endfor %}",
    "macro": "{% macro show(item) %}<{{ item }}>{% endmacro %}{{ show(value) }}{{ show(show(other)) }}",
    "call": "{% macro wrap() %}[{{ caller() }}]{% endmacro %}{% call wrap() %}{{ value }}&{% endcall %}",
    "set": "{% set text %}<{{ value }}>{% endset %}{{ text }}{% filter upper %}{{ other }}{% endfilter %}",
    "autoescape": (
        "{% autoescape false %}{{ value }}{% endautoescape %}{% autoescape true %}{{ value }}{% endautoescape %}"
    ),
    "dynamic_autoescape": "{% autoescape other is string %}{{ value }}{% endautoescape %}",
    "extends": "{% extends 'parent.html' %}{% block content %}{{ super() }}{{ value }}{% endblock %}",
    "include": "{% include 'output.html' %}{% include 'output.txt' %}",
    "undefined": "{{ value }}{{ undefined_name }}",
}
FILES = {
    "parent.html": "<p>{{ value }}{% block content %}{{ other }}{% endblock %}</p>",
    **{f"{name}.{extension}": source for name, source in SOURCES.items() for extension in ("html", "txt")},
}


class StringSubclass(str):
    pass


TEXTS = st.text() | st.text("<>&\"'%a")
STRINGS = TEXTS | TEXTS.map(Markup) | TEXTS.map(StringSubclass)
VALUES = st.one_of(
    STRINGS,
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.decimals(allow_nan=False),
    st.binary(),
    st.timedeltas(),
    st.dates(),
    st.lists(TEXTS, max_size=2),
)


@pytest.fixture(scope="module")
def optimized_environment():
    return SandboxedMailEnvironment(FILES)


@pytest.fixture(scope="module")
def stock_environment():
    environment = SandboxedMailEnvironment(FILES)
    environment.code_generator_class = CodeGenerator
    return environment


def capture_result(environment, template_name, variables):
    """Return the rendered text, or the type and message of the exception."""
    try:
        return environment.get_template(template_name).render(variables)
    except Exception as error:
        return type(error), str(error)


@settings(max_examples=60, deadline=None)  # the first example compiles the templates
@given(value=VALUES, other=VALUES)
def test_output_matches_stock_generator(optimized_environment, stock_environment, value, other):
    variables = {"value": value, "other": other}
    for name in FILES:
        expected = capture_result(stock_environment, name, variables)
        assert capture_result(optimized_environment, name, variables) == expected, name
        assert isinstance(expected, str) or name.startswith("undefined"), name


def test_jinja_calls_the_overridden_hooks(optimized_environment, stock_environment):
    assert "escape_text" in optimized_environment.compile("{{ value }}", "body.html", raw=True)
    assert "escape_text" not in stock_environment.compile("{{ value }}", "body.html", raw=True)


@given(TEXTS)
def test_escape_text_matches_markupsafe(text):
    assert escape_text(text) == escape(text)


@given(st.lists(STRINGS, max_size=4))
def test_escape_cells_matches_markupsafe(cells):
    assert list(escape_cells(cells)) == list(map(escape, cells))
