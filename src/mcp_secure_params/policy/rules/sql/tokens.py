"""SQL text as tokens, where it is certain that the database finds the same ones.

If the two differed on where a string or a comment ends, what we took for text could run.
"""

import re
from itertools import pairwise

import sqlglot
from sqlglot.errors import TokenError
from sqlglot.tokenizer_core import Token, TokenType

from mcp_secure_params.policy.rules.rule import OutOfBounds
from mcp_secure_params.policy.rules.sql.dialects import POSTGRES, SqlDialect

# Enough for a list of a thousand ids, or several pages of analysis.
MAX_TOKENS = 2500

# A driver may end the text at a NUL, and half of a surrogate pair has no UTF-8.
_UNSENDABLE = re.compile("[\0\ud800-\udfff]")
_NAME = re.compile(r"[^\W\d]\w*")
_KEYWORD = re.compile(r"[A-Za-z_]\w*([ \t\r\n]+\w+)*", re.ASCII)
_NUMBER = re.compile(r"[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?|0x[0-9A-Fa-f]+")
# Where two tokens touch like this, the database may find one token, or the start of a comment.
_RUN_TOGETHER = re.compile(r"--|/\*|[\w.$]\$|\w\w|\$[^0-9]|\?\w")
_CLOSING = (TokenType.R_PAREN, TokenType.R_BRACKET)
_CONTINUING = (TokenType.DOT, TokenType.DCOLON)
_ESCAPED_QUOTE = re.compile(r"(?<!\\)(\\\\)*+\\'")


def tokens_of(text: str, dialect: SqlDialect) -> list[Token]:
    """The tokens of `text`. Raises OutOfBounds."""
    if _UNSENDABLE.search(text):
        raise OutOfBounds("must be valid Unicode, without a NUL")
    try:
        tokens = sqlglot.tokenize(text, dialect.name)
    except TokenError:
        raise OutOfBounds(f"must be valid {dialect.title}; a quote or a comment may be left open") from None
    if len(tokens) > MAX_TOKENS:
        raise OutOfBounds(f"is past the limit of {MAX_TOKENS} SQL tokens")
    end = 0
    for token in tokens:
        _check_gap(text, end, token.start, dialect)
        _check_token(text, token, dialect)
        end = token.end + 1
    _check_gap(text, end, len(text), dialect)
    for first, second in pairwise(tokens):
        _check_pair(text, first, second)
    _check_dotted_names(tokens)
    return tokens


def spelling(text: str, token: Token) -> str:
    """`token` as it is written in `text`."""
    return text[token.start : token.end + 1]


def settled_spelling(text: str, token: Token, dialect: SqlDialect) -> str:
    """`token` as it is sent. A string whose end would depend on `standard_conforming_strings` becomes an E-string."""
    written = spelling(text, token)
    if dialect is POSTGRES and written.startswith("'") and _ESCAPED_QUOTE.search(written):
        return " E" + written.replace("\\", "\\\\")
    return written


def _check_gap(text: str, start: int, end: int, dialect: SqlDialect) -> None:
    if start > end or not dialect.gap.fullmatch(text[start:end]):
        raise _ambiguous(start)


def _check_token(text: str, token: Token, dialect: SqlDialect) -> None:
    written = spelling(text, token)
    if token.token_type in (TokenType.NUMBER, TokenType.HEX_STRING) and _NUMBER.fullmatch(written):
        return
    # Outside ASCII a word must be a name: sqlglot takes any word that upper-cases to a keyword for that keyword.
    word = _NAME if token.token_type is TokenType.VAR else _KEYWORD
    if word.fullmatch(written) and token.token_type is not TokenType.STRING:
        return
    is_quoted = written.endswith(("'", '"', "`", "]", "$"))
    if not dialect.tokens.fullmatch(written) or (not is_quoted and _RUN_TOGETHER.search(written)):
        raise _ambiguous(token.start)


def _check_pair(text: str, first: Token, second: Token) -> None:
    last, following = text[first.end], text[second.start]
    touching = first.end + 1 == second.start and first.token_type is not TokenType.HEREDOC_STRING
    # PostgreSQL joins two strings in a row, and reads the second with the escapes of the first.
    if last == following == "'" or (touching and _RUN_TOGETHER.match(last + following)):
        raise _ambiguous(second.start)
    # In `$1.f` the dot belongs to the number only for sqlglot.
    if first.token_type is TokenType.PARAMETER and not second.text.isdigit():
        raise _ambiguous(second.start)
    if first.token_type is TokenType.NUMBER and touching and last == "." and following.isalpha():
        raise _ambiguous(second.start)


def _check_dotted_names(tokens: list[Token]) -> None:
    """Refuses a call with more than a schema before its name. sqlglot copies all that is before it, for each one."""
    kinds = [token.token_type for token in tokens]
    for index in range(3, len(kinds)):
        is_dotted_call = kinds[index] is TokenType.L_PAREN and kinds[index - 2] is TokenType.DOT
        follows_more = kinds[index - 3] in _CLOSING or (index > 3 and kinds[index - 4] in _CONTINUING)
        if is_dotted_call and follows_more:
            raise _ambiguous(tokens[index].start)


def _ambiguous(index: int) -> OutOfBounds:
    return OutOfBounds(
        f"has SQL that cannot be checked at character {index + 1}; use plain comments, '' for a quote, and no variables"
    )
