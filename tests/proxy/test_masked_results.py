"""Which credentials the proxy masks, and that masking damages nothing."""

import pytest

from mcp_secure_params.core.masking import MARKER
from tests.support.proxy import scripted_command, scripted_server, through_proxy
from tests.support.scripted import journal
from tests.support.wire import MODERN


def echoed(wire, text):
    return wire.call("plain", {"script": [["result", {"content": [{"type": "text", "text": text}]}]]}).text


@pytest.fixture(scope="module")
def child():
    env = {"GITHUB_TOKEN": "ghp_4f9d2c71e08b", "DATABASE_URL": "postgresql://app:S3cr3tPassw0rd@db/shop"}
    with through_proxy("stdio", MODERN, scripted_command(), env=env) as wire:
        yield wire


def test_a_child_cannot_repeat_the_credentials_in_its_environment(child):
    assert echoed(child, "ghp_4f9d2c71e08b, app, S3cr3tPassw0rd") == f"{MARKER}, app, {MARKER}"


def test_what_was_read_masked_cannot_be_written_back(child):
    read = echoed(child, "password: S3cr3tPassw0rd\n")
    calls = len(journal(child, "tools/call"))
    refused = child.call("plain", {"content": read + "restart: always\n"})
    assert refused.result["isError"] and MARKER in refused.text
    assert len(journal(child, "tools/call")) == calls


def test_of_the_headers_for_a_url_only_credentials_are_masked():
    flags = ["--header", "X-Project-Key: ENG", "--header", "X-GitHub-PAT: 4f9d2c71e08b"]
    with scripted_server("http") as url, through_proxy("stdio", MODERN, url, *flags) as wire:
        assert echoed(wire, "ENG-42 with 4f9d2c71e08b") == f"ENG-42 with {MARKER}"
