"""`call`, and the line for each mistake that it shares with `inspect`."""

import json
import subprocess
import sys

import pytest

from mcp_secure_params.core.masking import MARKER
from tests.cli.running import PATIENT, TEXT, assert_one_line, listing, run, run_here, scripted_entry, seen, tool
from tests.support.processes import ROOT, free_port, program
from tests.support.proxy import scripted_command, scripted_server

SECRET = "sk-canary/0123456789"
SECURE = {"tenant": TEXT | {"x-mcp-header": "Tenant"}, "token": TEXT | {"writeOnly": True}}
VALUES = json.dumps({"tenant": "東京-acme", "token": SECRET})


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    return listing(tmp_path_factory.mktemp("call"), tool("query", secure=SECURE), tool("plain"))


@pytest.fixture(scope="module")
def url(tools):
    with scripted_server("http", *tools) as url:
        yield url


def call(url, *script, flags=()):
    arguments = json.dumps({"script": script})
    return run_here("call", url, "--tool", "query", "--arguments", arguments, "--secure", VALUES, *flags)


def saying(text, **result):
    return ["result", {"content": [{"type": "text", "text": text}], **result}]


def test_the_example_of_the_help_works():
    words = "--tool", "total", "--arguments", '{"item": "anvil"}', "--secure", '{"tenant": "acme"}'
    done = run("call", *words, *PATIENT, "--", sys.executable, ROOT / "examples/secure_server.py")
    assert (done.returncode, done.stdout, done.stderr) == (0, "15.0\n", "")


@pytest.mark.parametrize("era", ["modern", "legacy"])
def test_values_go_in_secure_arguments_and_numbers_keep_their_digits(tools, era):
    arguments = '{"n": 0.10000000000000000001}'
    server = scripted_command(*tools, "--era", era)
    report = seen(run("call", "--tool", "query", "--arguments", arguments, "--secure", VALUES, "--", *server).stdout)
    assert report["message"]["params"]["secureArguments"] == json.loads(VALUES)
    assert '"arguments":{"n":0.10000000000000000001}' in report["raw"]


def test_headers_are_sent_and_mirrored(url):
    headers = seen(call(url, flags=("--header", "X-Team: a b")).stdout)["headers"]
    assert (headers["x-team"], headers["mcp-param-tenant"]) == ("a b", "=?base64?5p2x5LqsLWFjbWU=?=")


def test_a_result_keeps_its_tenant_and_loses_its_secrets(url):
    done = call(
        url, saying(f"東京-acme {SECRET} bearer-canary"), flags=("--header", "Authorization: Bearer bearer-canary")
    )
    assert (done.returncode, done.stdout) == (0, f"東京-acme {MARKER} {MARKER}\n")


def test_of_an_entry_s_variables_only_credentials_are_masked(tmp_path):
    entry = scripted_entry(env={"DB_PASSWORD": "hunter2", "USE_AUTH": "true", "TOKEN_FILE": "/run/t"})
    (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"a": entry}}))
    done = run("call", file, "--tool", "plain", "--arguments", json.dumps({"script": [saying("hunter2 true /run/t")]}))
    assert done.stdout == f"{MARKER} true /run/t\n"


def test_a_tool_error_exits_1_without_any_secure_value(url):
    done = call(url, saying(f"no 東京-acme {SECRET}", isError=True))
    assert (done.returncode, done.stdout) == (1, "no *** ***\n") and "'query' reported a failure" in done.stderr


def test_a_refusal_is_one_masked_line_and_json_has_it_whole(url):
    refusal = ["error", {"code": -32602, "message": f"bad\n{SECRET}", "data": {"got": "東京-acme"}}]
    assert_one_line(call(url, refusal), 1, "the server refused the call: bad\\n*** (-32602)")
    whole = json.loads(call(url, refusal, flags=["--json"]).stdout)
    assert whole == {"error": {"code": -32602, "message": "bad\n***", "data": {"got": "***"}}}


def test_a_value_under_a_misspelt_name_is_masked(url):
    arguments = json.dumps({"script": [saying(SECRET)]})
    done = run("call", url, "--tool", "query", "--arguments", arguments, "--secure", json.dumps({"tokn": SECRET}))
    assert done.stdout == f"{MARKER}\n"


def test_a_result_cannot_drive_the_terminal(url):
    text = "\x1b]0;x\x07 \x9b2J \u202e \x7f \ud83d 😀 [red]\nnext"
    assert call(url, saying(text)).stdout == "\\x1b]0;x\\x07 \\x9b2J \\u202e \\x7f \\ud83d 😀 [red]\nnext\n"
    printed = call(url, saying(text), flags=["--json"]).stdout
    assert printed.isascii() and printed.replace("\n", "").isprintable()
    assert json.loads(printed)["content"][0]["text"] == text


def test_content_that_is_not_text_is_named(url):
    image = {"type": "image", "mimeType": "image/png", "data": "AAAA"}
    assert call(url, ["result", {"content": [image]}]).stdout == "[image image/png; --json has it whole]\n"
    assert call(url, ["result", {"content": [], "structuredContent": {"a": 1}}]).stdout == '{"a":1}\n'


def test_the_log_is_shown_on_request_and_masked(tools):
    words = "--arguments", json.dumps({"script": [["stderr", f"got {SECRET}"]]}), "--secure", VALUES
    assert run("call", "--tool", "query", *words, "--", *scripted_command(*tools)).stderr == ""
    assert run("call", "--tool", "query", "--log", *words, "--", *scripted_command(*tools)).stderr == "got ***\n"


def test_an_entry_of_a_file_can_be_called(tmp_path):
    file = tmp_path / "mcp.json"
    file.write_text(json.dumps({"mcpServers": {"a": scripted_entry(env={"WHO": "a"}), "b": {"command": "absent"}}}))
    done = run("call", file, "--server", "a", "--tool", "plain", "--arguments", '{"script": [["environment"]]}')
    assert seen(done.stdout)["environment"]["WHO"] == "a"


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["--tool", "qery"], 2, "no tool 'qery'; did you mean 'query'?"),
        (["--tool", "plain", "--secure", VALUES], 2, "'plain' has no secure parameters"),
        (["--tool", "query", "--secure", VALUES[:-1]], 2, "--secure is not JSON"),
        (["--tool", "query", "--arguments", '{"n": NaN}'], 2, "--arguments has NaN"),
        (["--tool", "query", "--server", "a"], 2, "name the file"),
        ([], 2, "--tool"),
        (["--tool", "plain", "--arguments", '{"script": [["ask", "roots/list", {}]]}'], 1, "asks for input"),
        (["--tool", "plain", "--arguments", '{"script": [["wait", "x"]]}', "--timeout", 1], 1, "within 1 s"),
        (["--tool", "plain", "--arguments", '{"script": [["result", {"resultType": "input_required"}]]}'], 1, "16"),
    ],
)
def test_a_mistake_in_a_call_gets_one_line(url, words, status, cause):
    done = run_here("call", url, *words)
    assert_one_line(done, status, cause)
    assert SECRET not in done.stderr


@pytest.mark.parametrize("command", [["inspect"], ["call", "--tool", "x"]], ids=lambda words: words[0])
@pytest.mark.parametrize(
    ("target", "status", "cause"),
    [
        ([], 2, "name a server"),
        (["--", "no-such-server"], 1, "no such command"),
        (["localhost:8080/mcp"], 2, "must start with http://"),
        (["npx -y server"], 2, "without quotes"),
        (["npx", "-y", "server"], 2, "after --"),
        (["server.py"], 2, "-- python server.py"),
        (["absent.json"], 2, "cannot read absent.json"),
        (["http://127.0.0.1:PORT/mcp?key=hunter2"], 1, "http://127.0.0.1:"),
        (["--timeout", 0.3, "--", sys.executable, "-c", "import sys; sys.stdin.read()"], 1, "not answer within 0.3 s"),
        (
            ["--", sys.executable, "-c", "import sys; sys.exit(sys.argv[2] + ' is bad')", "--token", "hunter2"],
            1,
            "*** is",
        ),
    ],
)
def test_a_mistake_in_the_target_gets_one_line(command, target, status, cause):
    done = run_here(*command, *(str(word).replace("PORT", str(free_port())) for word in target))
    assert_one_line(done, status, cause)
    assert "hunter2" not in done.stderr


def test_a_reader_that_has_gone_causes_no_traceback(url):
    command = [program("mcp-secure-params"), "call", url, "--tool", "plain"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize("command", ["proxy", "inspect", "wrap", "call"])
def test_a_command_s_help_has_an_example(command):
    assert f" mcp-secure-params {command} " in run(command, "--help").stdout.partition("example:")[2]


def test_the_list_of_commands_imports_none_of_them():
    done = run("--help", env={"PYTHONVERBOSE": "1"})
    assert "inspect" in done.stdout and "import 'mcp_secure_params.cli.arguments'" in done.stderr
    assert not any(f"import 'mcp_secure_params.cli.{name}'" in done.stderr for name in ("demo", "proxy", "call"))
