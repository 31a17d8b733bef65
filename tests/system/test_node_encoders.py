import json
import random
import string
import subprocess

import pytest

from tests.support.encoders import AWKWARD, MOST_LEFT, left_of
from tests.support.node import node_script
from tests.support.processes import ROOT

pytestmark = pytest.mark.system


def test_a_secret_is_masked_in_what_nodes_encoders_make_of_it():
    chance = random.Random(3221)
    alphabets = [AWKWARD, string.ascii_letters + AWKWARD, string.ascii_letters + string.digits + "+/="]
    secrets = ["".join(chance.choices(each, k=chance.randint(16, 80))) for each in alphabets for _ in range(40)]
    command = node_script(ROOT / "tests/system/encoders.cjs")
    done = subprocess.run(command, input=json.dumps(secrets), capture_output=True, encoding="utf-8", check=True)
    for secret, outputs in zip(secrets, json.loads(done.stdout), strict=True):
        for name, encoded in outputs.items():
            assert len(left_of(secret, encoded)) <= MOST_LEFT, name
