"""Static detection of undefined names in templates. Unlike rendering, it covers branches that no mail takes."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from jinja2 import nodes

from core.text import find_closest_name
from reports.models.edition import EVENTS_DATASET_NAME, LATE_DATASET_PREFIX, Edition
from reports.rendering.components.registry import TEMPLATE_COMPONENTS, TEMPLATE_FUNCTIONS
from reports.rendering.loading.template_set import BUILT_IN_TEMPLATE_DIRECTORY, TemplateSet, is_jinja_template
from reports.rendering.sandbox.environment import SandboxedMailEnvironment

_SUGGESTED_VARIABLES = frozenset(
    {"tenant", "subscriber", "period", "windows", "data", "late", "columns", "subject", "edition", "language", "words"}
)
_PROVIDED_VARIABLES = _SUGGESTED_VARIABLES | {*TEMPLATE_FUNCTIONS, "direction", "unsubscribe_url"}
_EVENT_VARIABLES = frozenset({"event", "events"})
_JINJA_VARIABLES = frozenset({"loop", "self", "super", "caller", "varargs", "kwargs"})
_UNDEFINED_GUARDS = frozenset({"defined", "undefined", "default", "d"})  # tests and filters that accept undefined


@dataclass(frozen=True, kw_only=True)
class _Scope:
    variable_names: Collection[str]
    fields_by_variable: Mapping[str, Collection[str]]  # for the variables that hold a record with known fields
    columns_by_expression: Mapping[str, Collection[str]]  # for `data.NAME` and `late.NAME`


@dataclass(frozen=True, kw_only=True)
class _UndefinedReference:
    node: nodes.Node
    name: str
    candidates: Collection[str]


def find_undefined_names(edition: Edition, templates: TemplateSet) -> Iterator[str]:
    """Yield an error message for each unguarded use of an undefined variable or field in the project's templates."""
    environment = SandboxedMailEnvironment(templates.files)
    trees = {
        source_path: environment.parse(templates.files[name])
        for name, source_path in templates.source_paths.items()
        if is_jinja_template(name) and not source_path.startswith(str(BUILT_IN_TEMPLATE_DIRECTORY))
    }
    assigned_names = {name for tree in trees.values() for name in _iter_assigned_names(tree)}
    scope = _build_global_scope(edition, environment.globals, assigned_names)
    for source_path, tree in trees.items():
        guarded_names = {
            _get_dotted_name(node.node)
            for node in tree.find_all((nodes.Test, nodes.Filter))
            if node.name in _UNDEFINED_GUARDS
        }
        for reference in _iter_undefined_references(tree, scope):
            if _get_dotted_name(reference.node) not in guarded_names:
                yield _format_error(source_path, reference)


def _build_global_scope(edition: Edition, global_names: Collection[str], assigned_names: Collection[str]) -> _Scope:
    variable_names = {*_PROVIDED_VARIABLES, *_JINJA_VARIABLES, *TEMPLATE_COMPONENTS, *global_names, *assigned_names}
    if edition.period.events or EVENTS_DATASET_NAME in edition.columns:
        variable_names |= _EVENT_VARIABLES
    fields_by_variable: dict[str, Collection[str]] = {
        "tenant": edition.tenant,
        "period": edition.get_period_fields(),
        "windows": edition.displays,
        "data": edition.displays,
        "late": [name for name in edition.displays if LATE_DATASET_PREFIX + name in edition.columns],
    }
    if edition.subscriber_columns:  # JSON Lines without rows name no columns
        fields_by_variable["subscriber"] = [
            name for name in edition.subscriber_columns if name != edition.password_column
        ]
    columns_by_expression = {f"data.{name}": edition.columns.get(name, []) for name in edition.displays}
    columns_by_expression |= {
        name: columns for name, columns in edition.columns.items() if name.startswith(LATE_DATASET_PREFIX)
    }
    return _Scope(
        variable_names=variable_names,
        fields_by_variable={name: fields for name, fields in fields_by_variable.items() if name not in assigned_names},
        columns_by_expression=columns_by_expression,
    )


def _build_loop_scope(loop: nodes.For, scope: _Scope) -> _Scope:
    shadowed_names = set(_iter_assigned_names(loop))
    fields_by_variable = {
        name: fields for name, fields in scope.fields_by_variable.items() if name not in shadowed_names
    }
    columns = scope.columns_by_expression.get(_get_dotted_name(loop.iter))
    if columns and isinstance(loop.target, nodes.Name):
        fields_by_variable[loop.target.name] = columns
    return replace(scope, fields_by_variable=fields_by_variable)


def _iter_undefined_references(node: nodes.Node, scope: _Scope) -> Iterator[_UndefinedReference]:
    match node:
        case nodes.Name(name=name) if name not in scope.variable_names:
            yield _UndefinedReference(node=node, name=name, candidates=_SUGGESTED_VARIABLES)
        case nodes.Getattr(node=nodes.Name(name=name), attr=field_name) if name in scope.fields_by_variable:
            field_names = scope.fields_by_variable[name]
            if field_name not in field_names and not hasattr(dict, field_name):
                yield _UndefinedReference(node=node, name=field_name, candidates=field_names)
        case nodes.For():
            yield from _iter_undefined_references(node.iter, scope)
            loop_scope = _build_loop_scope(node, scope)
            for child in node.iter_child_nodes(exclude=["iter"]):
                yield from _iter_undefined_references(child, loop_scope)
        case _:
            for child in node.iter_child_nodes():
                yield from _iter_undefined_references(child, scope)


def _iter_assigned_names(tree: nodes.Node) -> Iterator[str]:
    yield from (node.name for node in tree.find_all(nodes.Name) if node.ctx != "load")
    yield from (node.name for node in tree.find_all(nodes.Macro))
    yield from (node.target for node in tree.find_all(nodes.Import))
    for node in tree.find_all(nodes.FromImport):
        yield from (name if isinstance(name, str) else name[1] for name in node.names)


def _get_dotted_name(node: nodes.Node | None) -> str:
    match node:
        case nodes.Name():
            return node.name
        case nodes.Getattr():
            return f"{_get_dotted_name(node.node)}.{node.attr}"
    return ""


def _format_error(source_path: str, reference: _UndefinedReference) -> str:
    if closest_name := find_closest_name(reference.name, reference.candidates):
        hint = f"Did you mean `{closest_name}`?"
    else:
        hint = f"Defined names: {', '.join(sorted(reference.candidates)) or 'none'}."
    is_inline_template = source_path.endswith("`")  # its line numbers are not those of `report.toml`
    location = source_path if is_inline_template else f"{source_path}, line {reference.node.lineno}"
    return f"{location}: `{_get_dotted_name(reference.node)}` is not defined. {hint}"
