"""Keeping the line numbers of a template's file, although CSS inlining has joined and removed lines."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import override

from jinja2 import Environment
from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream

_TAG_START_TYPES = ("variable_begin", "block_begin")
_TAG_END_TYPES = ("variable_end", "block_end")


class SourceLineExtension(Extension):
    """Moves each Jinja tag of a rewritten template to its line in the original, when the template is compiled."""

    @override
    def filter_stream(self, stream: TokenStream) -> Iterable[Token]:
        environment, name = self.environment, stream.name or ""
        original_files: Mapping[str, str] = getattr(environment, "original_files", {})
        if name not in original_files or not environment.loader:
            return stream
        source, _, _ = environment.loader.get_source(environment, name)
        return _shift_tokens(stream, _iter_line_offsets(environment, source, original_files[name]))


def _shift_tokens(tokens: Iterable[Token], tag_offsets: Iterator[int]) -> Iterator[Token]:
    offset = 0
    for token in tokens:
        if token.type in _TAG_START_TYPES:
            offset = next(tag_offsets, offset)
        yield Token(token.lineno + offset, token.type, token.value)


def _iter_line_offsets(environment: Environment, source: str, original_source: str) -> Iterator[int]:
    """Yield, for each tag of `source`, the distance to the same occurrence of that tag in `original_source`."""
    lines_by_tag: defaultdict[str, deque[int]] = defaultdict(deque)
    for tag, line_number in _iter_tags(environment, original_source):
        lines_by_tag[tag].append(line_number)
    for tag, line_number in _iter_tags(environment, source):
        lines = lines_by_tag[tag] or deque([line_number])
        # A tag in a CSS rule is copied to every element that the rule matches, so the last line is never used up.
        yield (lines.popleft() if len(lines) > 1 else lines[0]) - line_number


def _iter_tags(environment: Environment, source: str) -> Iterator[tuple[str, int]]:
    """Yield the expression or statement of each tag, without whitespace, and the line on which the tag starts."""
    start_line_number = 0
    values: list[str] = []
    for line_number, token_type, value in environment.lex(source):
        if token_type in _TAG_START_TYPES:
            start_line_number, values = line_number, []
        elif token_type in _TAG_END_TYPES:
            yield "".join(values), start_line_number
        elif token_type != "whitespace":
            values.append(value)
