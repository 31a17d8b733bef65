"""The keys that tie an input round to its values."""

import os
from typing import Any

from mcp.server.request_state import RequestStateSecurity

from mcp_secure_params.core.sealing import KEY_VARIABLE, Sealer

_NO_SECRET = "this seal lies inside the one made by request_state_security"


def round_sealer(name: str | None, options: dict[str, Any]) -> Sealer:
    """The sealer for a server made with `name` and `options`, which gain the shared key if there is one.

    The SDK seals `requestState` once more around ours, so replicas must agree on both keys. Either setting does that.
    """
    key = os.environ.get(KEY_VARIABLE)
    if options.get("request_state_security") is not None:
        return Sealer(_NO_SECRET if key is None else key)
    sealer = Sealer(key)
    if key is not None:
        keys = [os.fsencode(key.strip())]
        options["request_state_security"] = RequestStateSecurity(keys=keys, audience=name or "unnamed")
    return sealer
