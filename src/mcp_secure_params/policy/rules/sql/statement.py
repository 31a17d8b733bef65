"""One SQL statement as its text, its tokens and sqlglot's tree."""

import logging
from collections.abc import Mapping

from sqlglot import Dialect, exp
from sqlglot.errors import ParseError
from sqlglot.tokenizer_core import Token, TokenType

from mcp_secure_params.policy.rules.rule import OutOfBounds
from mcp_secure_params.policy.rules.sql.dialects import SqlDialect, lower_ascii
from mcp_secure_params.policy.rules.sql.tokens import settled_spelling, spelling, tokens_of

# The nodes that the parser may make, with those that it drops when it backtracks. Some nestings double that work with
# each level.
MAX_NODES = 4000


class Statement:
    """The one statement in `text`. Raises OutOfBounds if there is none, or the database could read it differently."""

    def __init__(self, text: str, dialect: SqlDialect) -> None:
        self.dialect = dialect
        self.tokens = tokens_of(text, dialect)
        self.tree = _parsed(text, self.tokens, dialect)
        self.nodes = list(self.tree.walk())
        self._text = text
        self._by_start = {token.start: token for token in self.tokens}

    def word(self, index: int) -> str:
        """The token at `index` as it is written, in lower case unless it is quoted. Past either end it is empty."""
        written = spelling(self._text, self.tokens[index]) if 0 <= index < len(self.tokens) else ""
        return written if written.startswith('"') else lower_ascii(written)

    def name_at(self, start: int) -> str:
        """The token that starts at `start` in the text, as a name that the database looks up."""
        token = self._by_start[start]
        if token.token_type is TokenType.IDENTIFIER:
            return self.dialect.table_name(token.text, quoted=True)
        return self.dialect.table_name(spelling(self._text, token), quoted=False)

    def name_of(self, identifier: object) -> str:
        """The name by which the database knows the table, schema or alias that is written as `identifier`."""
        if not isinstance(identifier, exp.Identifier) or not identifier.name or "start" not in identifier.meta:
            raise OutOfBounds("must have plain or quoted names for its tables and their aliases")
        return self.name_at(identifier.meta["start"])

    def text_with(self, schemas: Mapping[int, str]) -> str:
        """The text to send, with each of `schemas` before the table that starts at its place."""
        pieces, end = [], 0
        for token in self.tokens:
            pieces.append(self._text[end : token.start])
            if token.start in schemas:
                pieces.append(f"{self.dialect.quoted(schemas[token.start])}.")
            pieces.append(settled_spelling(self._text, token, self.dialect))
            end = token.end + 1
        return "".join(pieces) + self._text[end:]


def is_function(source: exp.Expr) -> bool:
    """Whether `source` is a function in a FROM clause."""
    if isinstance(source, exp.Table):
        return not isinstance(source.this, exp.Identifier)
    if isinstance(source, exp.Lateral):
        return not isinstance(source.this, exp.Subquery)
    return isinstance(source, exp.Unnest)


def _parsed(text: str, tokens: list[Token], dialect: SqlDialect) -> exp.Expr:
    if tokens and tokens[-1].token_type is TokenType.SEMICOLON:
        tokens = tokens[:-1]
    if not tokens or any(token.token_type is TokenType.SEMICOLON for token in tokens):
        raise OutOfBounds("must be exactly one SQL statement")
    grammar = Dialect.get_or_raise(dialect.name)
    # Else sqlglot rewrites each subscript for its own arrays, which start at 0, and that is slow.
    grammar.INDEX_OFFSET = 0

    def silence(record: logging.LogRecord) -> bool:
        return False

    # sqlglot's warnings quote the text.
    logger = logging.getLogger("sqlglot")
    logger.addFilter(silence)
    try:
        (tree,) = grammar.parser(max_nodes=MAX_NODES).parse(list(map(_for_parser, tokens)), text)
    except Exception as error:  # on odd input sqlglot raises more than ParseError
        raise OutOfBounds(_fault(error, dialect)) from None
    finally:
        logger.removeFilter(silence)
    if tree is None:
        raise OutOfBounds(f"must be {dialect.title} that can be parsed")
    return tree


def _for_parser(token: Token) -> Token:
    """`token` without its comments, from which sqlglot takes instructions, and without a string's contents.

    Those do not concern us, and sqlglot can take seconds to read them as an interval or a JSON path.
    """
    place = token.line, token.col, token.start, token.end
    if token.token_type in (TokenType.STRING, TokenType.BYTE_STRING, TokenType.HEREDOC_STRING):
        return Token(TokenType.STRING, "", *place)
    # This instruction keeps a call as it is written. Of a function that it knows, sqlglot may drop arguments.
    comments = [exp.SQLGLOT_ANONYMOUS] if token.token_type is TokenType.R_PAREN else []
    return Token(token.token_type, token.text, *place, comments)


def _fault(error: Exception, dialect: SqlDialect) -> str:
    first = error.errors[0] if isinstance(error, ParseError) and error.errors else {}
    if isinstance(error, RecursionError) or str(MAX_NODES) in first.get("description", ""):
        return "is too long or too deeply nested to be checked"
    place = f" (line {first['line']}, column {first['col']})" if first.get("line") else ""
    return f"must be {dialect.title} that can be parsed{place}"
