"""The command line as a user runs it."""

import io
import json
import os
import shlex
import subprocess
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

from mcp_secure_params.cli import main
from mcp_secure_params.cli.hosts import HostFile
from mcp_secure_params.cli.wrap import rewritten
from mcp_secure_params.cli.wrap.entries import wrapped
from tests.support.processes import program
from tests.support.proxy import scripted_command

TEXT = {"type": "string"}
PATIENT = ("--timeout", 40)  # a real server starts slowly on a busy machine


def run(*words, env=None, columns=120, cwd=None):
    command = [program("mcp-secure-params"), *map(str, words)]
    env = os.environ | {"COLUMNS": str(columns)} | (env or {})
    return subprocess.run(command, capture_output=True, text=True, env=env, cwd=cwd, timeout=60)


def run_here(*words):
    """As `run`, but in this process, which spares the time of a start."""
    words = ["mcp-secure-params", *map(str, words)]
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with patch("sys.argv", words), patch.dict(os.environ, COLUMNS="120"), redirect_stdout(out), redirect_stderr(err):
        status = main()
    return subprocess.CompletedProcess(words, status, *(each.buffer.getvalue().decode() for each in (out, err)))


def assert_one_line(done, status, cause):
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    assert done.stderr.count("\n") == 1 and cause in done.stderr


def tool(name, /, description="", secure=None, **properties):
    listed = {"name": name, "description": description, "inputSchema": {"type": "object", "properties": properties}}
    return listed | {"secureInputSchema": {"type": "object", "properties": secure}} if secure else listed


def listing(directory, *tools):
    """The options that make the scripted server list `tools`."""
    file = directory / "tools.txt"
    file.write_text(json.dumps(tools))
    return "--tools", str(file)


def scripted_entry(*options, **fields):
    command, *args = scripted_command(*options)
    return {"command": command, "args": args, **fields}


def seen(text):
    """What the scripted server reports of a call."""
    return json.loads(bytes.fromhex(text))


def pasted(line, *values):
    """A line of `inspect` as a command, with `values` filled in."""
    for value in values:
        line = line.replace("VALUE", shlex.quote(str(value)), 1)
    name, *words = shlex.split(line)
    return [program(name), *words]


def changed(text, change, name="mcp.json"):
    """The `text` of a host's file, after `change` to its entry "a"."""
    file = HostFile(Path(name), text)
    entry = file.entry("a", None)
    result = change(entry)
    text, _ = rewritten(file, entry, result)
    assert HostFile(Path(name), text).entry("a", None).fields() == result.fields
    return text


def wrapping(*options):
    return lambda entry: wrapped(entry, list(options))
