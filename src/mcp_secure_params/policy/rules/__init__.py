"""The rules of `confine`. To add one, write its file and name it here."""

from typing import Any

from mcp_secure_params.core.notation.shapes import Shape
from mcp_secure_params.policy.rules.append import APPEND
from mcp_secure_params.policy.rules.excepting import EXCEPT
from mcp_secure_params.policy.rules.fits import FITS
from mcp_secure_params.policy.rules.one_of import ONE_OF
from mcp_secure_params.policy.rules.owned import OWNED
from mcp_secure_params.policy.rules.sql import SQL
from mcp_secure_params.policy.rules.subpath import SUBPATH
from mcp_secure_params.policy.rules.under import UNDER
from mcp_secure_params.policy.rules.urls import URLS

RULES: dict[str, Shape[Any]] = {
    "one_of": ONE_OF,
    "under": UNDER,
    "subpath": SUBPATH,
    "urls": URLS,
    "sql": SQL,
    "owned": OWNED,
    "fits": FITS,
    "except": EXCEPT,
    "append": APPEND,
}
"""Each key of a confinement, with the shape that reads it into a `Rule`. `never` is a word, and has no key."""
