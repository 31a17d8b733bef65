"""The other products: how each is installed, and its fastest ordinary command.

FastMCP and Toolbox come with the `dev` extra. The rest go under bench/.peers when a row first needs them.
"""

import shlex
import shutil
import subprocess
import sys
from importlib.metadata import version

from bench.calls import Failure
from bench.stage import PORT, script
from tests.support.processes import ROOT, toolbox_command

FOLDER = ROOT / "bench" / ".peers"
# It needs `mcp` 1, so it has an environment of its own. Uvicorn is faster with `httptools`.
MCP_PROXY = ("mcp-proxy==0.13.0", "mcp==1.30.0", "uvicorn==0.58.0", "httptools==0.9.0")
SUPERGATEWAY = "supergateway@4.0.0"
TOOLBOX_PARAMETERS = [
    {"name": "query", "type": "string", "description": "query"},
    {"name": "tenant", "type": "string", "description": "tenant", "secure": True},
]


def versions():
    names = [f"Toolbox {version('toolbox-server')}", f"FastMCP {version('fastmcp')}", f"`mcp` {version('mcp')}"]
    return ", ".join([*names, MCP_PROXY[0].replace("==", " "), SUPERGATEWAY.replace("@", " ")])


def toolbox(stage, url):
    source = {"kind": "http", "baseUrl": url.removesuffix("/mcp"), "allowPrivateNetworks": True}
    body = '{"query":"{{.query}}","tenant":"{{.tenant}}"}'
    tool = {"kind": "http", "method": "POST", "path": "/plain", "requestBody": body, "bodyParams": TOOLBOX_PARAMETERS}
    return _toolbox(stage, source, tool)


def toolbox_on_sqlite(stage, database, statement):
    tool = {"kind": "sqlite-sql", "statement": statement, "parameters": TOOLBOX_PARAMETERS}
    return _toolbox(stage, {"kind": "sqlite", "database": database}, tool)


def _toolbox(stage, source, tool):
    tool = {**tool, "source": "upstream", "description": "Look up."}
    config = stage.file({"sources": {"upstream": source}, "tools": {"lookup": tool}})
    quiet = ["--disable-version-check", "--disable-reload", "--log-level", "error"]
    return [toolbox_command(stage.folder)[0], "--config", config, "--address", "127.0.0.1", "--port", PORT, *quiet]


def fastmcp(port, *target):
    """Its two configurations, by name."""
    kinds = {"FastMCP, one upstream session": "shared", "FastMCP, defaults": "default"}
    return {name: script("fastmcp_proxy.py", kind, port, *target) for name, kind in kinds.items()}


def mcp_proxy(command):
    venv = FOLDER / "venv"
    pip = [venv / "bin/python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *MCP_PROXY]
    _install(MCP_PROXY[0], [sys.executable, "-m", "venv", "--clear", venv], pip)
    return [venv / "bin/mcp-proxy", "--log-level", "ERROR", "--port", PORT, "--", *command]


def supergateway(command):
    if not (shutil.which("node") and shutil.which("npm")):
        raise Failure("supergateway needs Node 20 or later, with npm; install them, or leave out the row `gateways`")
    quiet = ["--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error"]
    _install(SUPERGATEWAY, ["npm", "install", "--prefix", FOLDER, "--ignore-scripts", *quiet, SUPERGATEWAY])
    node = ["node", "--require", ROOT / "tests/system/loopback.cjs", FOLDER / "node_modules/.bin/supergateway"]
    options = ["--outputTransport", "streamableHttp", "--stateful", "--logLevel", "none", "--port", PORT]
    return [*node, "--stdio", f"exec {shlex.join(command)}", *options]


def _install(name, *commands):
    done = FOLDER / f"{name}.installed"
    if not done.exists():
        print(f"installing {name}", file=sys.stderr)
        FOLDER.mkdir(exist_ok=True)
        for command in commands:
            run = subprocess.run(command, capture_output=True, text=True)
            if run.returncode:
                raise Failure(f"could not install {name}: {run.stderr[-2000:]}")
        done.touch()
