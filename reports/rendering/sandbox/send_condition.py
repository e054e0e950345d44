"""The `send_if` expression, as a template that is frozen, linted and rendered like the report's other templates."""

from typing import Annotated

from jinja2 import TemplateSyntaxError, meta
from pydantic import AfterValidator

from reports.rendering.sandbox.environment import SandboxedMailEnvironment

SEND_IF_TEMPLATE = "send_if"  # a key of the template sets that the ledger stores


def build_condition_template(expression: str) -> str:
    """Return a template whose output is empty exactly if `expression` is false.

    Filters such as `selectattr` return a generator, which Python takes for true even if it yields nothing.
    """
    return (
        f"{{% set _value = ({expression}) %}}"
        "{% if _value is iterable %}{% if (_value|first) is defined %}true{% endif %}{% elif _value %}true{% endif %}"
    )


def is_data_condition(expression: object) -> bool:
    """Return True if `expression` is valid and refers to the variable `data`."""
    try:
        tree = SandboxedMailEnvironment({}).parse(build_condition_template(str(expression)))
        return "data" in meta.find_undeclared_variables(tree)
    except TemplateSyntaxError:
        return False


def _validate_expression(expression: str) -> str:
    if expression.lstrip().startswith(("{{", "{%")):
        raise ValueError("is an expression, so write it without {{ }} or {% %}")
    try:
        SandboxedMailEnvironment({}).compile_expression(expression)
    except TemplateSyntaxError as error:
        raise ValueError(f"is not a valid expression: {(error.message or '').rstrip('.')}") from None
    return expression


ConditionExpression = Annotated[str, AfterValidator(_validate_expression)]
