"""A Jinja code generator that prints rows faster. This is the only module that uses private APIs of Jinja.

For each `{{ row.name }}`, the stock generator calls the environment's `getattr` and `finalize`, and constructs a
`Markup` object. Inline code for dicts, strings and integers saves about 10% of the processor time of a whole delivery.

The output must equal the stock generator's, which tests/reports/rendering/test_code_generator.py verifies. The one
exception is a comparison with a float (see operators.py), for which Jinja has no public hook.
"""

from typing import Any

from jinja2 import Environment, nodes
from jinja2.compiler import CodeGenerator, Frame

from reports.rendering.sandbox.escaping import escape_text
from reports.rendering.sandbox.operators import compare_operands

LOCAL_VARIABLE_KEYWORDS = ("_block_vars", "_loop_vars")  # the generated code adds these to the arguments of a call
_ESCAPED_STRING_CODE = "(_value if _value.isalnum() else environment.escape_text(_value))"


class _InliningCodeGenerator(CodeGenerator):
    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        record, name = self.temporary_identifier(), repr(node.attr)
        self.write(f"({record}[{name}] if type({record} := ")
        self.visit(node.node, frame)
        self.write(f") is dict and {name} in {record} else environment.getattr({record}, {name}))")

    def visit_Compare(self, node: nodes.Compare, frame: Frame) -> None:
        """Write a chain such as `a < b < c` as pairs, in which each operand is evaluated at most once."""
        left = None
        self.write("(")
        for operand in node.ops:
            self.write(f"{' and ' if left else ''}environment.compare_operands({operand.op!r}, ")
            if left:
                self.write(left)
            else:
                self.visit(node.expr, frame)
            left = self.temporary_identifier()
            self.write(f", {left} := ")
            self.visit(operand.expr, frame)
            self.write(")")
        self.write(")")

    def visit_Output(self, node: nodes.Output, frame: Frame) -> None:
        """Yield one string for a sequence of text and expressions, instead of resuming the generator for each."""
        if frame.buffer or frame.require_output_check or frame.eval_ctx.volatile or len(node.nodes) == 1:
            super().visit_Output(node, frame)
            return
        finalize = self._make_finalize()
        self.writeline("yield concat((")
        for child in node.nodes:
            if isinstance(child, nodes.TemplateData):
                self.writeline(repr(child.data))
            else:
                self.newline(child)
                self._output_child_pre(child, frame, finalize)
                self.visit(child, frame)
                self._output_child_post(child, frame, finalize)
            self.write(",")
        self.writeline("))")

    def _output_child_pre(self, node: nodes.Expr, frame: Frame, finalize: Any) -> None:
        if frame.eval_ctx.volatile:  # whether to escape is only known at run time
            super()._output_child_pre(node, frame, finalize)
            return
        string_code = _ESCAPED_STRING_CODE if frame.eval_ctx.autoescape else "_value"
        self.write(f"({string_code} if type(_value := ")

    def _output_child_post(self, node: nodes.Expr, frame: Frame, finalize: Any) -> None:
        if frame.eval_ctx.volatile:
            super()._output_child_post(node, frame, finalize)
            return
        stock_code = f"{'escape' if frame.eval_ctx.autoescape else 'str'}(environment.finalize(context, _value))"
        self.write(") is str else str(_value) if type(_value) is int")
        self.write(f" else _value if type(_value) is Markup else {stock_code})")


def install_code_generator(environment: Environment) -> None:
    """Make `environment` compile its templates with the faster generator.

    Its `getattr` must prefer a dict's key, and its `finalize` must take the context, and must not change what a
    `str`, `int` or `Markup` prints.
    """
    environment.extend(escape_text=escape_text, compare_operands=compare_operands)
    environment.code_generator_class = _InliningCodeGenerator
