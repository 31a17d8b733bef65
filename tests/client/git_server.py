"""The real `mcp-server-git`, and repositories for it."""

import subprocess

from mcp import StdioServerParameters

from tests.support.processes import program


def git_server():
    return StdioServerParameters(command=program("mcp-server-git"))


def repository(directory, name):
    """A new repository, whose one commit says "Start NAME"."""
    path = directory / name
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", "init", "--quiet", path], check=True)
    subprocess.run(
        ["git", "-C", path, *identity, "commit", "--quiet", "--allow-empty", "-m", f"Start {name}"], check=True
    )
    return path
