"""tau-bench's retail shop: its data, its tools and its tasks, and an MCP server for them on loopback."""

import importlib
import json
import pickle
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import ModuleType

from tests.support.wire import MODERN


class Shop:
    """The tools, and the data that they read and change."""

    def __init__(self, tools, data):
        self.tools, self.data = tools, data

    def copy(self):
        return Shop(self.tools, pickle.loads(pickle.dumps(self.data)))

    def call(self, name, arguments):
        return self.tools[name].invoke(data=self.data, **arguments)

    def listing(self):
        functions = [tool.get_info()["function"] for tool in self.tools.values()]
        return [{"name": f["name"], "description": f["description"], "inputSchema": f["parameters"]} for f in functions]


def failed(text):
    """Whether a tool's answer is an error, as tau-bench writes one."""
    return text.startswith("Error")


def load(folder):
    """The shop and the test tasks in a checkout of tau-bench."""
    for name in ("tau_bench", "tau_bench.envs", "tau_bench.envs.retail"):
        # Their own `__init__` files import the clients of language models.
        package = sys.modules[name] = ModuleType(name)
        package.__path__ = [str(folder.joinpath(*name.split(".")))]
    tools, data, tasks = (
        importlib.import_module(f"tau_bench.envs.retail.{name}") for name in ("tools", "data", "tasks_test")
    )
    by_name = {tool.get_info()["function"]["name"]: tool for tool in tools.ALL_TOOLS}
    return Shop(by_name, data.load_data()), tasks.TASKS_TEST


class ShopHandler(BaseHTTPRequestHandler):
    """Answers one request of a modern client from the server's `shop`. It knows nothing of secure parameters."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        result = {"resultType": "complete", **self.result(request["method"], request["params"])}
        body = json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def result(self, method, params):
        if method == "server/discover":
            return {"supportedVersions": [MODERN], "capabilities": {"tools": {}}}
        if method == "tools/list":
            return {"tools": self.server.shop.listing()}
        text = self.server.shop.call(params["name"], params.get("arguments", {}))
        return {"content": [{"type": "text", "text": text}], "isError": failed(text)}

    def log_message(self, *args):
        pass


@contextmanager
def serving(shop):
    """Yield a server whose `shop` may be replaced between calls, and its URL."""
    with HTTPServer(("127.0.0.1", 0), ShopHandler) as server:
        server.shop = shop
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server, f"http://127.0.0.1:{server.server_port}/mcp"
        finally:
            server.shutdown()
