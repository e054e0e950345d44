"""Static detection of the fields that templates refer to, and of those whose values they need and not only print."""

from collections.abc import Iterator
from functools import lru_cache

from jinja2 import nodes

from reports.rendering.loading.template_set import TemplateSet, is_jinja_template
from reports.rendering.sandbox.environment import SandboxedMailEnvironment


@lru_cache(maxsize=256)
def find_evaluated_fields(templates: TemplateSet, variable_name: str) -> frozenset[str]:
    """Return the fields of `variable_name` that a template passes to a filter, an operator, a call or a variable."""
    trees = _parse_templates(templates)
    return frozenset(name for tree in trees for name in _iter_evaluated_fields(tree, variable_name))


@lru_cache(maxsize=256)
def find_referenced_fields(templates: TemplateSet, variable_name: str) -> frozenset[str] | None:
    """Return the fields that templates read as `variable_name.field`, or None if one uses the variable otherwise."""
    field_names: list[str] = []
    use_count = 0
    for tree in _parse_templates(templates):
        use_count += sum(node.name == variable_name for node in tree.find_all(nodes.Name))
        field_names += (
            node.attr
            for node in tree.find_all(nodes.Getattr)
            if isinstance(node.node, nodes.Name) and node.node.name == variable_name and not hasattr(dict, node.attr)
        )
    return frozenset(field_names) if len(field_names) == use_count else None


def _parse_templates(templates: TemplateSet) -> Iterator[nodes.Template]:
    environment = SandboxedMailEnvironment(templates.files)
    return (environment.parse(source) for name, source in templates.files.items() if is_jinja_template(name))


def _iter_evaluated_fields(parent: nodes.Node, variable_name: str) -> Iterator[str]:
    uses_only_text = isinstance(parent, nodes.Output | nodes.Concat | nodes.If | nodes.Test | nodes.Not)
    for node in parent.iter_child_nodes():
        match node:
            case (
                nodes.Getattr(node=nodes.Name(name=name), attr=field_name)
                | nodes.Getitem(node=nodes.Name(name=name), arg=nodes.Const(value=field_name))
                | nodes.Call(node=nodes.Getattr(node=nodes.Name(name=name)), args=[nodes.Const(value=field_name), *_])
            ) if name == variable_name:
                if not uses_only_text:
                    yield field_name
            case _:
                yield from _iter_evaluated_fields(node, variable_name)
