"""The `app` key of a server's entry, which only the proxy's own file has."""

from mcp_secure_params.config.targets import TARGET_FIELDS
from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.notation.shapes import WORD
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.transport.targets import App

_FOR_OTHER_PROCESSES = TARGET_FIELDS.keys() - {"enabled", "disabled"}


def _app(word: str, node: Node) -> App:
    try:
        return App.parse(word, node.file.absolute().parent)
    except ValueError as error:
        raise node.error(str(error)) from None


APP = WORD.then(_app).about("A SecureServer to run in the proxy's process, as MODULE:NAME or FILE.py:NAME.")


def read_app(given: Json, node: Node) -> App:
    for name, key, _ in node.entries():
        if name in _FOR_OTHER_PROCESSES and given.get(name):
            raise key.error("does not go with app; remove one of them")
    app: App = given["app"]
    return app
