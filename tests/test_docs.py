"""The examples, error texts and links of the README and the docs are true."""

import json
import os
import re
import shlex
import subprocess
import sys
import textwrap

import pytest

from mcp_secure_params.core.admission import admit
from mcp_secure_params.core.errors import Reason
from mcp_secure_params.core.tool import compile_tool
from tests.cli.running import run_here
from tests.client.git_server import repository
from tests.support.processes import ROOT, program
from tests.support.wire import connect

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
# An example gives each line of its output in a comment after the call that prints it.
PRINTED = re.compile(r"\bprint\(.*\)  # (.*)")
OFFLINE = {
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}


def blocks():
    for page in PAGES:
        if page.parent.name == "guides":
            continue  # test_guides.py follows those whole
        text = page.read_text(encoding="utf-8")
        for block in BLOCK.finditer(text):
            line = text.count("\n", 0, block.start()) + 1
            marks = [pytest.mark.system] if "fastmcp" in block[2] else []
            yield pytest.param(textwrap.dedent(block[2]), id=f"{page.name}:{line}", marks=marks)


@pytest.mark.parametrize("source", list(blocks()))
def test_the_example_prints_what_its_comments_say(source, tmp_path):
    script = tmp_path / "example.py"
    script.write_text(source, encoding="utf-8")
    # A server on stdio ends when its input does.
    run = subprocess.run(
        [sys.executable, script], input="", capture_output=True, text=True, cwd=tmp_path, env=os.environ | OFFLINE
    )
    assert (run.returncode, run.stdout.splitlines()) == (0, PRINTED.findall(source)), run.stderr


def fenced(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


def test_the_readme_shows_what_the_demo_prints():
    run = subprocess.run(
        [program("mcp-secure-params"), "demo"],
        capture_output=True,
        encoding="utf-8",
        env=os.environ | {"COLUMNS": "80"},
    )
    assert [run.stdout] == fenced("README.md", "text")


@pytest.mark.parametrize("command", ["proxy", "inspect", "wrap", "call", "login", "audit", "serve"])
def test_every_option_of_a_command_is_in_the_reference(command):
    options = set(re.findall(r"^│ [ *]*(--[\w-]+)", run_here(command, "--help").stdout, re.MULTILINE))
    reference = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    assert options and options - set(re.findall(r"--[\w-]+", reference)) == set()


def test_every_reason_is_on_the_protocol_page():
    page = (ROOT / "docs/protocol.md").read_text(encoding="utf-8")
    assert [reason for reason in Reason if f"`{reason}`" not in page] == []


def proxy_examples():
    line = next(block for block in fenced("README.md", "sh") if " proxy " in block)
    typed, *printed = fenced("docs/proxy.md", "console")[0].splitlines()
    entry = json.loads(fenced("docs/proxy.md", "json")[0])["mcpServers"]["git"]
    return [(shlex.split(line), []), (shlex.split(typed)[1:], printed), ([entry["command"], *entry["args"]], [])]


@pytest.mark.parametrize(("command", "printed"), proxy_examples())
@pytest.mark.system
def test_the_proxy_example_serves_the_one_repository(command, printed, tmp_path):
    repository(tmp_path, "app")
    (uvx := tmp_path / "uvx").write_text('#!/bin/sh\nexec "$@"\n')  # the server is installed already
    uvx.chmod(0o755)
    env = os.environ | {"PATH": os.pathsep.join([str(tmp_path), os.path.dirname(sys.executable), os.environ["PATH"]])}
    with (tmp_path / "log").open("w") as log, connect(command, env=env, cwd=tmp_path, stderr=log) as wire:
        assert "Start app" in wire.call("git_log").text
    assert set(printed) <= set((tmp_path / "log").read_text().splitlines())


def test_the_call_on_the_protocol_page_fits_its_tool():
    listed, params = map(json.loads, fenced("docs/protocol.md", "json"))
    assert admit(compile_tool(listed), params).values == params["secureArguments"]


def test_each_error_that_troubleshooting_explains_is_in_the_source():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("src/**/*.py"))
    page = (ROOT / "docs/troubleshooting.md").read_text(encoding="utf-8").partition("## Without an error")[0]
    texts = [text for row in re.findall(r"^\| (`.*?) \|", page, re.MULTILINE) for text in row.split("`")[1::2]]
    assert len(texts) > 10 and [text for text in texts if text not in source] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor
