"""Runs each target under atheris in turn. An input that fails is saved in the system's temporary folder."""

import argparse
import subprocess
import sys
import tempfile

import atheris

with atheris.instrument_imports(include=["mcp_secure_params"]):
    from fuzz.targets import TARGETS

parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
parser.add_argument("names", nargs="*", metavar="TARGET", help=f"any of {', '.join(TARGETS)}; by default all")
parser.add_argument("--seconds", type=int, default=60, help="for each target")
options = parser.parse_args()

names = options.names or list(TARGETS)
if len(names) > 1:  # libFuzzer ends the process that it runs in
    command = [sys.executable, "-m", "fuzz", "--seconds", str(options.seconds)]
    failed = [name for name in names if subprocess.run([*command, name]).returncode]
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
flags = [f"-max_total_time={options.seconds}", "-max_len=256", "-len_control=0", "-timeout=20", "-rss_limit_mb=2048"]
saved = f"-artifact_prefix={tempfile.gettempdir()}/fuzz-{names[0]}-"
atheris.Setup([sys.argv[0], *flags, saved, "-verbosity=0", "-print_final_stats=1"], TARGETS[names[0]])
atheris.Fuzz()
