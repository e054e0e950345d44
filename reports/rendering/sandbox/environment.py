"""The Jinja environment of mail templates: sandboxed, and strict about undefined names."""

from collections.abc import Mapping, MutableMapping
from functools import partial
from traceback import walk_tb
from typing import Any

from jinja2 import FunctionLoader, StrictUndefined, Template, UndefinedError, pass_context
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from core.errors import RenderError
from core.text import find_closest_name
from reports.rendering.components.registry import TEMPLATE_COMPONENTS, TEMPLATE_FILTERS, TEMPLATE_FUNCTIONS
from reports.rendering.context import RENDER_STATE_KEY
from reports.rendering.loading.source_lines import SourceLineExtension
from reports.rendering.plain_values import format_plain
from reports.rendering.sandbox.code_generator import LOCAL_VARIABLE_KEYWORDS, install_code_generator
from reports.rendering.sandbox.operators import ARITHMETIC_OPERATORS, apply_operator

_UNESCAPED_TEMPLATE_SUFFIXES = (".txt", "subject", "file_name")
_TRACEBACK_FILE_PREFIX = "template:"  # distinguishes a template's traceback frames from those of Python files
# These take the context, but read none of a template's own variables. A called value need not be hashable.
_COMPONENT_IDS = frozenset(map(id, (TEMPLATE_COMPONENTS | TEMPLATE_FUNCTIONS).values()))


class SandboxedMailEnvironment(ImmutableSandboxedEnvironment):
    """The sandbox is immutable, so that rendering one subscriber's mail cannot modify rows that others share."""

    intercepted_binops = ARITHMETIC_OPERATORS

    def __init__(self, files: Mapping[str, str], original_files: Mapping[str, str] | None = None) -> None:
        """If `files` were rewritten from `original_files`, errors have the line numbers of the latter."""

        def load_source(name: str) -> tuple[str, str, None] | None:
            return (files[name], _TRACEBACK_FILE_PREFIX + name, None) if name in files else None

        super().__init__(
            loader=FunctionLoader(load_source),
            autoescape=lambda name: not (name or "").endswith(_UNESCAPED_TEMPLATE_SUFFIXES),
            undefined=_FieldAwareUndefined,
            finalize=_finalize_value,
            keep_trailing_newline=True,
            auto_reload=False,
        )
        self.filters.update(TEMPLATE_FILTERS)
        install_code_generator(self)
        if original_files:
            self.original_files = {name: text for name, text in original_files.items() if text != files[name]}
            self.add_extension(SourceLineExtension)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Resolve `row.name` as a column first. That lets a column be named `items` or `values`."""
        if type(obj) is dict and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a component directly. Jinja would inspect it, and copy all variables if its block has set one."""
        if id(function) not in _COMPONENT_IDS:
            return super().call(context, function, *args, **kwargs)
        for name in LOCAL_VARIABLE_KEYWORDS:
            kwargs.pop(name, None)
        return function(context, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        return apply_operator(self.binop_table[operator], left, right)

    def make_globals(self, d: MutableMapping[str, Any] | None) -> MutableMapping[str, Any]:
        """Return a dict, because each render copies the globals and Jinja's `ChainMap` is slow to copy."""
        return {**self.globals, **(d or {})}


def render_mail_template(template: Template, variables: dict[str, Any]) -> str:
    """Render `template` with `variables`, which must include the environment's globals.

    Raise `RenderError`, whose message starts with the name and line of the failing template.
    """
    try:
        return _render_without_copying(template, variables)
    except Exception as error:  # a template can raise anything that its expressions can
        location = _find_error_location(error) or template.name
        raise RenderError(f"{location}: {str(error) or type(error).__name__}") from error


def _render_without_copying(template: Template, variables: dict[str, Any]) -> str:
    """Do what `Template.render` does, through Jinja's low-level API, without its two copies of `variables`."""
    try:
        return "".join(template.root_render_func(template.new_context(variables, shared=True)))
    except Exception:
        template.environment.handle_exception()  # raises again, with the template's line numbers in the traceback


def _find_error_location(error: Exception) -> str | None:
    """Return the name and line of the innermost template in the traceback."""
    for frame, line_number in reversed(list(walk_tb(error.__traceback__))):
        if (file_name := frame.f_code.co_filename).startswith(_TRACEBACK_FILE_PREFIX):
            return f"{file_name.removeprefix(_TRACEBACK_FILE_PREFIX)}, line {line_number}"
    return None


@pass_context
def _finalize_value(context: Context, value: object) -> object:
    """Return what `{{ value }}` prints."""
    if value is None:
        return ""
    if type(value) is int or hasattr(type(value), "__html__"):
        return value
    state = context.parent.get(RENDER_STATE_KEY)  # missing in a macro that is imported without context
    return state.locale_context.formatter.format_plain(value) if state else format_plain(value)


class _FieldAwareUndefined(StrictUndefined):
    """Reports a missing key as a missing field. Jinja's message names a "dict object", where the author sees a row."""

    __slots__ = ()

    def __init__(self, hint: str | None = None, *args: Any, **kwargs: Any) -> None:
        if not hint and type(record := kwargs.get("obj")) is dict:
            # The message is built only when it is raised: `is defined` and `default` must not pay for the suggestion.
            kwargs["exc"] = partial(_build_missing_field_error, record, kwargs.get("name"))
        super().__init__(hint, *args, **kwargs)


def _build_missing_field_error(record: Mapping[Any, Any], field_name: object, _jinja_message: str) -> UndefinedError:
    closest_name = find_closest_name(str(field_name), map(str, record))
    suggestion = f" Did you mean `{closest_name}`?" if closest_name else ""
    return UndefinedError(f"there is no field `{field_name}`.{suggestion}")
