"""The macros of `macros.html`, which give the components their HTML."""

from collections.abc import Iterable
from typing import Any

from jinja2 import Template
from jinja2.runtime import Macro
from markupsafe import Markup

from reports.rendering.direction import TextDirection


class MailMacros:
    """The macros of `templates` for one text direction. A later template overrides those of an earlier one."""

    def __init__(self, templates: Iterable[Template], direction: TextDirection) -> None:
        self.direction = direction
        modules = [template.make_module({"direction": direction}) for template in templates]
        self._macros = {
            name: macro for module in modules for name, macro in vars(module).items() if isinstance(macro, Macro)
        }

    def render(self, name: str, *arguments: Any, **optional_arguments: Any) -> Markup:
        """Call the macro `name`. It gets only the `optional_arguments` that it declares.

        A project's own macro, or one that an earlier release froze, has only the released parameters.
        """
        macro = self._macros[name]
        keywords = {key: value for key, value in optional_arguments.items() if key in macro.arguments}
        return Markup(macro(*arguments, **keywords))
