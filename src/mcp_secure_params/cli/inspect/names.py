"""What a parameter's name and schema suggest that it is. These are guesses, for a person to confirm."""

import re
from enum import StrEnum

from mcp_secure_params.core.credentials import names_credential, words_of
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.core.schema.secret import is_secret


class Scope(StrEnum):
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
    FreeForm.URL: _set("url urls uri"),
}
# These names mean something only along with a description.
_DESCRIBED = (
    (FreeForm.SQL, _set("query queries statement q"), re.compile(r"sql|cypher|graphql|\bselect\b", re.IGNORECASE)),
    (FreeForm.CODE, _set("code expression function"), re.compile(r"\b(run|execut|evaluat)", re.IGNORECASE)),
    (FreeForm.PATH, _set("source destination"), re.compile(r"\b(file|path|director)", re.IGNORECASE)),
)


def scope_of(name: str, schema: Json) -> Scope | None:
    *before, last = ["", *words_of(name)] if words_of(name) else ["", ""]
    if is_secret(schema):
        return Scope.CREDENTIAL
    if schema.get("type") == "boolean" or not _SUBJECTS.isdisjoint(before):
        return None
    if names_credential(name):
        return Scope.CREDENTIAL
    if schema.get("type") == "object":
        return None
    noun = before[-1] if last in _SUFFIXES else last
    if not {noun, noun.removesuffix("id"), noun.removesuffix("s")}.isdisjoint(_TENANTS):
        return Scope.TENANT
    is_root = last in _SUFFIXES and noun in _ROOTS and any(last in _FREE_FORM[k] for k in (FreeForm.PATH, FreeForm.URL))
    return Scope.COORDINATE if is_root or noun.removesuffix("id") in _COORDINATES else None


def free_form_of(name: str, schema: Json, about_tool: str) -> FreeForm | None:
    words = words_of(name)
    if not words or "enum" in schema or "const" in schema or schema.get("type") in ("boolean", "integer", "number"):
        return None
    about = f"{name} {schema.get('description', '')} {about_tool}"
    described = (kind for kind, names, hint in _DESCRIBED if words[-1] in names and hint.search(about))
    return next((kind for kind, names in _FREE_FORM.items() if words[-1] in names), None) or next(described, None)
