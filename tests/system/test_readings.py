"""The `subpath` and `urls` rules against what Node and Python make of the text. Nothing is fetched."""

import json
import ntpath
import posixpath
import subprocess
import unicodedata
from urllib.parse import unquote, urljoin, urlparse, urlsplit

import httpx
import pytest
import urllib3

from mcp_secure_params.policy.rules.subpath import SUBPATH
from mcp_secure_params.policy.rules.urls import URLS
from tests.support import generated_paths
from tests.support.node import node_script
from tests.support.processes import ROOT
from tests.support.rules import Judge

pytestmark = pytest.mark.system

ORIGIN, FOLDER = "https://api.example.com", "/repos/acme/app/"
BASE = ORIGIN + FOLDER


def admitted(judge, texts):
    sent = sorted({each for each in map(judge.sent, texts) if each is not None})
    assert len(sent) > 500
    return sent


def in_node(paths=(), urls=()):
    given = json.dumps({"base": BASE, "paths": paths, "urls": urls})
    command = node_script(ROOT / "tests/system/readings.cjs")
    return json.loads(subprocess.run(command, input=given, capture_output=True, encoding="utf-8", check=True).stdout)


def stays_inside(path, folder):
    """Whether `path` is in `folder` for a server that decodes it up to twice, and may normalise its Unicode."""
    readings = [path, unquote(path), unquote(unquote(path)), unicodedata.normalize("NFKC", unquote(path))]
    readings += [each.replace("\\", "/") for each in readings]
    return all((posixpath.normpath(each).rstrip("/") + "/").startswith(folder) for each in readings)


@pytest.mark.parametrize(("root", "folder"), [(".", FOLDER), ("docs", FOLDER + "docs/")])
def test_no_admitted_subpath_climbs_out_or_ends_the_path(root, folder):
    # A lone "/" is sent as it is, since servers have it for the root of a repository.
    paths = [path for path in admitted(Judge(SUBPATH, root), generated_paths.paths(20_000)) if path != "/"]
    for path, from_node in zip(paths, in_node(paths=paths)["paths"], strict=True):
        from_python = [
            str(httpx.URL(f"{BASE}{path}/end")),
            urllib3.util.parse_url(f"{BASE}{path}/end").url,
            urljoin(BASE, path),
            ORIGIN + posixpath.join(FOLDER, posixpath.expanduser(path)),
            ORIGIN + ntpath.join(FOLDER, path),
        ]
        for url in map(urlparse, from_node + from_python):
            assert (url.netloc, url.params, url.query, url.fragment) == ("api.example.com", "", "", ""), path
            assert stays_inside(url.path, folder), path


def test_every_parser_finds_an_admitted_url_inside():
    judge = Judge(URLS, ["https://docs.example.com/guide/", "https://*.example.org", "https://192.0.2.1/guide/"])
    urls = admitted(judge, generated_paths.urls(20_000))
    for url, from_node in zip(urls, in_node(urls=urls)["urls"], strict=True):
        split, modern, classic = urlsplit(url), httpx.URL(url), urllib3.util.parse_url(url)
        from_python = [
            (split.scheme, split.netloc, split.path),
            (modern.scheme, modern.netloc.decode(), modern.raw_path.decode().partition("?")[0]),
            (classic.scheme, classic.netloc, classic.path),
        ]
        for scheme, host, path in from_node + from_python:
            assert (scheme, host) == ("https", split.netloc), url
            in_guide = host in ("docs.example.com", "192.0.2.1") and stays_inside(path, "/guide/")
            assert in_guide or host.endswith(".example.org"), url
