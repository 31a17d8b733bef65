"""Follows a page of the manual in one shell, as its reader would."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager, suppress

from tests.support.processes import wait_for_port

# A `console` block is typed, and a block after "Save this as `NAME`:" becomes that file.
STEP = re.compile(r"(?:Save\sthis\sas\s`(?P<file>\S+)`:\n\n```\w+|^```console)\n(?P<text>.*?)^```", re.M | re.S)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.M)
END = "\x1e"  # the shell prints this after each command's output


def matches(shown, printed):
    """Whether `printed` is the text `shown`, in which `...` stands for lines, or for part of one."""
    lines = [
        r"(?:.*\n)+" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r" *\n"
        for line in shown.splitlines()
    ]
    return re.fullmatch("".join(lines), printed) is not None


@contextmanager
def shell_in(folder, env):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["bash"], cwd=folder, env=env, encoding="utf-8", start_new_session=True, **pipes) as shell:
        try:
            yield shell
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGTERM)  # with whatever it left in the background


def output_of(command, shell):
    print(f"{{ {command}\n}} < /dev/null; echo {END}", file=shell.stdin, flush=True)
    printed = ""
    while not printed.endswith(END + "\n"):
        line = shell.stdout.readline()
        assert line, f"the shell ended at: {command}"
        printed += line
    return printed.removesuffix(END + "\n")


def follow(page, folder, shell, port):
    """Check what each command of `page` prints, and return their count. One that ends in `&` listens on `port`."""
    count = 0
    for step in STEP.finditer(page):
        if step["file"]:
            (folder / step["file"]).write_text(step["text"], encoding="utf-8")
            continue
        for command, shown in COMMAND.findall(step["text"]):
            printed = output_of(command, shell)
            assert matches(shown, printed), f"$ {command}\n{printed}"
            if command.endswith("&"):
                wait_for_port(port, shell)
            count += 1
    return count
