"""Finds the parameters of an SQL statement with its dialect's tokenizer, and leaves all other text as written.

Importing sqlglot takes about 0.1 s, so this module is imported only when a statement is first needed.
"""

import re
from collections.abc import Collection, Iterator

from msgspec import Struct
from sqlglot import Dialect, TokenType
from sqlglot.errors import TokenError

_PARAMETER_PATTERN = re.compile(r"""(?<![\w\])"'`]):([^\W\d]\w*)""")
_EXECUTABLE_COMMENT_PATTERN = re.compile(r"(/\*M?!\d*)(.*?)\*/", re.DOTALL)
_OPENING_DELIMITER_PATTERN = re.compile(r"""['"`$\[]|/\*""")
_ROW_LIMIT_PATTERN = re.compile(r"\b(?:limit|offset)\s+(?:\S+\s*,\s*)?\Z", re.IGNORECASE)
_BRACKET_DEPTH_CHANGES = {
    TokenType.L_BRACKET: 1,
    TokenType.L_BRACE: 1,
    TokenType.R_BRACKET: -1,
    TokenType.R_BRACE: -1,
}
_QUOTE_PATTERN = re.compile(r"""['"`]|^\$\w*\$|^\[.|^/\*""")
_OPERAND_TOKEN_TYPES = frozenset(
    {TokenType.NUMBER, TokenType.STRING, TokenType.VAR, TokenType.IDENTIFIER, TokenType.R_PAREN, TokenType.R_BRACKET}
)


class _Token(Struct, frozen=True):
    type: TokenType
    start: int
    end: int  # exclusive


class Parameter(Struct, frozen=True, kw_only=True):
    """One use of a parameter. Each has its own placeholder, because two uses of a value may need different types."""

    name: str
    placeholder: str
    start: int
    end: int


class Statement(Struct, frozen=True, kw_only=True):
    """The first statement of a file. Every form of its text has the line numbers of the file."""

    sql: str  # in the syntax of `sqlalchemy.text`: placeholders, with every other colon escaped
    code: str  # as written, with spaces in place of comments
    unquoted_code: str  # as `code`, also without quoted text that is more than a word
    parsable_code: str  # as `code`, with placeholders
    parameters: tuple[Parameter, ...]
    second_statement_offset: int | None  # of the semicolon, if anything but comments follows it


def scan_statement(text: str, dialect: str, known_parameters: Collection[str] | None) -> Statement:
    """Return the first statement of `text`, in sqlglot's `dialect`. Text that is not valid SQL raises nothing.

    In brackets, a name that is not in `known_parameters` is the bound of a slice, as in `items[:item_count]`.
    """
    visible_text = _expose_executable_comments(text) if dialect == "mysql" else text
    tokens = list(_tokenize(visible_text, dialect))
    terminator_index = next((index for index, token in enumerate(tokens) if token.type is TokenType.SEMICOLON), None)
    second_statement_offset = None
    if terminator_index is not None:
        text = text[: tokens[terminator_index].start]
        if any(token.type is not TokenType.SEMICOLON for token in tokens[terminator_index:]):
            second_statement_offset = len(text)
        del tokens[terminator_index:]

    code = _keep_tokens(visible_text, tokens)
    unquoted_tokens = [token for token in tokens if not _is_quoted_phrase(code[token.start : token.end])]
    parameters = tuple(_find_parameters(code, tokens, known_parameters))
    return Statement(
        sql=_insert_placeholders(text, code, parameters, colon=r"\:"),
        code=code,
        unquoted_code=_keep_tokens(code, unquoted_tokens),
        parsable_code=_insert_placeholders(code, code, parameters, colon=":"),
        parameters=parameters,
        second_statement_offset=second_statement_offset,
    )


def _expose_executable_comments(text: str) -> str:
    """Replace the delimiters of `/*!50000 ... */` with spaces, because MySQL executes the content."""
    return _EXECUTABLE_COMMENT_PATTERN.sub(lambda comment: f"{' ' * len(comment[1])}{comment[2]}  ", text)


def _tokenize(text: str, dialect: str) -> Iterator[_Token]:
    """Yield the tokens of `text`. A quote or comment that seems unterminated is skipped, for the database to judge."""
    offset = 0
    while True:
        tokenizer = Dialect.get_or_raise(dialect).tokenizer()
        try:
            # After a leading CALL or EXPLAIN, sqlglot would return the remainder as one token.
            tokenizer.tokenize(f",{text[offset:]}")
        except TokenError:
            is_complete = False
        else:
            is_complete = True
        tokens = [
            _Token(token.token_type, offset + token.start - 1, offset + token.end) for token in tokenizer.tokens[1:]
        ]
        yield from tokens
        delimiter = _OPENING_DELIMITER_PATTERN.search(text, tokens[-1].end if tokens else offset)
        if is_complete or not delimiter:
            return
        offset = delimiter.end()


def _is_quoted_phrase(token_text: str) -> bool:
    return bool(_QUOTE_PATTERN.search(token_text)) and not re.fullmatch(r"'\w*'", token_text)


def _keep_tokens(text: str, tokens: list[_Token]) -> str:
    """Return `text` with spaces in place of everything but `tokens` and line breaks."""
    characters = list(re.sub(r"[^\n]", " ", text))
    for token in tokens:
        characters[token.start : token.end] = text[token.start : token.end]
    return "".join(characters)


def _find_parameters(code: str, tokens: list[_Token], known_parameters: Collection[str] | None) -> Iterator[Parameter]:
    bracket_depth = parameter_count = 0
    for index, token in enumerate(tokens):
        bracket_depth += _BRACKET_DEPTH_CHANGES.get(token.type, 0)
        if token.type is not TokenType.COLON or not (match := _PARAMETER_PATTERN.match(code, token.start)):
            continue
        name = match[1]
        is_unknown = known_parameters is not None and name not in known_parameters
        if bracket_depth and (is_unknown or tokens[index - 1].type in _OPERAND_TOKEN_TYPES):
            continue
        yield Parameter(name=name, placeholder=f"{name}__{parameter_count}", start=match.start(), end=match.end())
        parameter_count += 1


def _insert_placeholders(text: str, code: str, parameters: tuple[Parameter, ...], *, colon: str) -> str:
    """Return `text` with a placeholder for each parameter, and `colon` in place of every other colon."""
    fragments: list[str] = []
    offset = 0
    for parameter in parameters:
        # Without parentheses, a negative value after a minus would start a comment. MySQL's LIMIT accepts none.
        template = ":{}" if _ROW_LIMIT_PATTERN.search(code, 0, parameter.start) else "(:{})"
        fragments += text[offset : parameter.start].replace(":", colon), template.format(parameter.placeholder)
        offset = parameter.end
    return "".join((*fragments, text[offset:].replace(":", colon)))
