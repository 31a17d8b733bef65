"""What a parameter's name and schema suggest that it is. These are guesses, for a person to confirm."""

import re
from enum import StrEnum
from itertools import chain

from mcp_secure_params.core.credentials import names_credential, words_of
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.core.schema.secret import is_secret


class ScopeKind(StrEnum):
    """Values that the application should choose."""

    CREDENTIAL = "credential"
    TENANT = "tenant"
    COORDINATE = "coordinate"


class FreeForm(StrEnum):
    """Values that can reach past whatever is pinned."""

    SQL = "SQL"
    CODE = "code"
    PATH = "path"
    URL = "URL"
    ID = "id"
    SEARCH = "search"
    PIPELINE = "pipeline"
    FLAGS = "flags"
    ANYTHING = "any object"


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_TENANTS = _set(
    "tenant org organization organisation owner account customer workspace team company user username subscription"
)
_COORDINATES = _set(
    """project repo repository database db instance cluster region zone bucket namespace dataset schema catalog
    warehouse keyspace host hostname endpoint environment site realm cwd workdir"""
)
_ROOTS = _set("base root working")
# In `tenant_id` and `repo_path`, the word before one of these tells what is meant.
_SUFFIXES = _set("id ids uuid guid name slug key ref number code arn path dir directory root url uri")
# With these a parameter is the tool's subject, as in `new_owner`, and not its scope.
_SUBJECTS = _set("new old max min include exclude assignee reviewer")
_FREE_FORM = {
    FreeForm.SQL: _set("sql"),
    FreeForm.CODE: _set("command cmd script javascript shell"),
    FreeForm.PATH: _set("path paths file files filename filepath dir directory folder glob"),
    FreeForm.URL: _set("url urls uri uris link links href webhook"),
    FreeForm.PIPELINE: _set("pipeline pipelines stages aggregation"),
    FreeForm.FLAGS: _set("flags args argv arguments options switches"),
    FreeForm.SEARCH: _set("query queries q search filter filters where selector pattern regex expression"),
    FreeForm.ID: _set(
        """id ids uuid uuids guid gid sid arn slug key keys number numbers ref sha handle identifier name names email
        table tables collection channel branch context parent target source destination from to"""
    ),
}
_QUERY_LANGUAGE = re.compile(r"[a-z]{1,5}ql")
# A number can be an id too, but only these names say so.
_NUMERIC_IDS = _set("id ids number numbers")
# A switch with one of these words, as in `all_projects`, lifts a scope.
_WIDENING = _set("all any every global cross")
_FORMATS = {"uri": FreeForm.URL, "url": FreeForm.URL, "uuid": FreeForm.ID, "email": FreeForm.ID}
# Where the name says nothing, the parameter's own description may.
_PHRASES = (
    (FreeForm.SQL, re.compile(r"\bSQL\b")),
    (FreeForm.URL, re.compile(r"\bUR[LI]s? (of|to|for)\b")),
    (FreeForm.PATH, re.compile(r"\b(paths? (of|to)|(file|absolute|relative) path)\b", re.IGNORECASE)),
    (FreeForm.ID, re.compile(r"\b(ids?|identifiers?) (of|for)\b", re.IGNORECASE)),
    (FreeForm.SEARCH, re.compile(r"\b(query (language|string|syntax)|search (query|string))\b", re.IGNORECASE)),
)
# These names mean something only along with a description.
_DESCRIBED = (
    (FreeForm.SQL, _set("query queries statement q"), re.compile(r"sql|cypher|graphql|\bselect\b", re.IGNORECASE)),
    (FreeForm.CODE, _set("code expression function"), re.compile(r"\b(run|execut|evaluat)", re.IGNORECASE)),
    (FreeForm.PATH, _set("source destination"), re.compile(r"\b(file|path|director)", re.IGNORECASE)),
)


def scope_of(name: str, schema: Json) -> ScopeKind | None:
    *before, last = ["", *words_of(name)] if words_of(name) else ["", ""]
    if is_secret(schema):
        return ScopeKind.CREDENTIAL
    if schema.get("type") == "boolean" or not _SUBJECTS.isdisjoint(before):
        return None
    if names_credential(name):
        return ScopeKind.CREDENTIAL
    if schema.get("type") == "object":
        return None
    noun = before[-1] if last in _SUFFIXES else last
    if not {noun, noun.removesuffix("id"), noun.removesuffix("s")}.isdisjoint(_TENANTS):
        return ScopeKind.TENANT
    is_root = last in _SUFFIXES and noun in _ROOTS and any(last in _FREE_FORM[k] for k in (FreeForm.PATH, FreeForm.URL))
    return ScopeKind.COORDINATE if is_root or noun.removesuffix("id") in _COORDINATES else None


def free_form_of(name: str, schema: Json, about_tool: str) -> FreeForm | None:
    """How a parameter that holds no others can reach past a pin. For a list, `schema` is that of its items."""
    *_, last = words = ["", *words_of(name)]
    if schema.get("type") == "boolean":
        return None if _WIDENING.isdisjoint(words) else FreeForm.FLAGS
    if "enum" in schema or "const" in schema or str(schema.get("format")).startswith("date"):
        return None
    if schema.get("type") in ("integer", "number"):
        return FreeForm.ID if last in _NUMERIC_IDS and words[-2:] != ["page", "number"] else None
    description = str(schema.get("description", ""))
    about = f"{name} {description} {about_tool}"
    guesses = chain(
        (kind for kind, names, hint in _DESCRIBED if last in names and hint.search(about)),
        (kind for kind, names in _FREE_FORM.items() if last in names),
        [FreeForm.SEARCH] if _QUERY_LANGUAGE.fullmatch(last) else [],
        [FreeForm.ANYTHING] if schema.get("type") == "object" else [],
        (kind for format, kind in _FORMATS.items() if schema.get("format") == format),
        (kind for kind, phrase in _PHRASES if phrase.search(description)),
    )
    return next(guesses, None)
