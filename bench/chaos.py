"""Make three of four servers fail in many ways, behind two workers, and fail if a failure spreads or lasts."""

import argparse
import itertools
import json
import random
import resource
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.support.deployment import Replica
from tests.support.limited import MEMORY_CAP
from tests.support.notebook import DROP, Notebook, refusal
from tests.support.wire import ERAS, LEGACY, MODERN

RECOVERY_SECONDS = 5.0
CALL_SECONDS = 3
TENANTS = ("acme", "globex", "initech")


class Outcome(NamedTuple):
    server: str
    began: float
    ended: float
    error: str | None


class Outage(NamedTuple):
    server: str
    fault: str
    began: float
    ended: float


def restart(server, seconds):
    server.__exit__()
    time.sleep(seconds)
    server.__enter__()


def answering(outcome, *, having_run=False):
    def fault(server, seconds):
        hook = "after" if having_run else "before"
        setattr(server, hook, lambda seen: outcome)
        time.sleep(seconds)
        setattr(server, hook, lambda seen: None)

    return fault


def hang(server, seconds):
    """What arrives meanwhile is never answered, even once the server is well."""
    server.before = lambda seen: threading.Event().wait()
    time.sleep(seconds)
    server.before = lambda seen: None


def forget_sessions(server, seconds):
    server.sessions.clear()


def drop_connections(server, seconds):
    server.drop_connections()


FAULTS = {
    "restart": restart,
    "hang": hang,
    "503": answering((503, b"")),
    "429": answering(refusal(429)),
    "500 after running": answering((500, b""), having_run=True),
    "drop after running": answering(DROP, having_run=True),
    "forget sessions": forget_sessions,
    "drop connections": drop_connections,
}


class Clients(ExitStack):
    """One client of each era for each server. They call without pause, each call with a text of its own."""

    def __init__(self, proxy, names):
        super().__init__()
        self.outcomes, self.crossed, self._texts, self._over = [], [], itertools.count(), threading.Event()
        for name, era in itertools.product(names, ERAS):
            wire = self.enter_context(proxy.wire(era=era, path=f"/mcp/{name}"))
            thread = threading.Thread(target=self._call, args=(name, wire))
            thread.start()
            self.callback(thread.join)
        self.callback(self._over.set)

    def _call(self, server, wire):
        for tenant in itertools.cycle(TENANTS):
            if self._over.wait(0.02):
                return
            began, text = time.monotonic(), f"{tenant} {next(self._texts)}"
            try:
                notes = json.loads(wire.call("note", {"text": text}, {"tenant": tenant}).text)
            except Exception as error:
                self.outcomes.append(Outcome(server, began, time.monotonic(), str(error)[:300]))
            else:
                self.outcomes.append(Outcome(server, began, time.monotonic(), None))
                if notes[-1][1] != text or any(owner != tenant for owner, _ in notes):
                    self.crossed.append(text)


def disturb(servers, rounds, seed):
    """Yield an outage after each fault. A server is left alone while it recovers, and others may fail meanwhile."""
    choices, well_at = random.Random(seed), dict.fromkeys(servers, 0.0)
    pairs = list(itertools.product(servers, FAULTS))
    for name, fault in itertools.islice(itertools.cycle(choices.sample(pairs, len(pairs))), rounds):
        time.sleep(max(0, well_at[name] - time.monotonic()))
        began = time.monotonic()
        FAULTS[fault](servers[name], choices.uniform(0.5, 2))
        well_at[name] = time.monotonic() + RECOVERY_SECONDS + 1
        yield Outage(name, fault, began, time.monotonic())
    time.sleep(RECOVERY_SECONDS + 1)


def problems(servers, clients, outages):
    def of(outage, call):
        return call.server == outage.server and call.ended >= outage.began

    failed = [call for call in clients.outcomes if call.error]
    for call in failed:
        if not any(of(each, call) and call.ended <= each.ended + RECOVERY_SECONDS for each in outages):
            yield f"a call to {call.server} failed while it was well: {call.error}"
    for outage in outages:
        calls = [call for call in clients.outcomes if of(outage, call) and call.began >= outage.ended]
        back = min((call.ended - outage.ended for call in calls if not call.error), default=float("inf"))
        print(f"{outage.server:>10} {outage.fault:<20} back in use after {back:.2f} s")
        if back > RECOVERY_SECONDS:
            yield f"{outage.server} was not back in use within {RECOVERY_SECONDS:g} s of: {outage.fault}"
    ran = [each.message["params"]["arguments"] for server in servers.values() for each in server.ran]
    if clients.crossed or any(not each["text"].startswith(each["tenant"]) for each in ran):
        yield "a call crossed tenants"
    if max(Counter(each["text"] for each in ran).values()) > 1:
        yield "a call ran twice"
    print(f"{len(clients.outcomes):,} calls, of which {len(failed):,} failed")


def main():
    parser = argparse.ArgumentParser("python -m bench.chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=3 * len(FAULTS), help="by default, each on each server")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    servers = {"modern": Notebook(MODERN), "legacy": Notebook(LEGACY), "both": Notebook(*ERAS)}
    servers["legacy"].forgotten = lambda seen: refusal(400, message="No valid session ID provided")
    failing, servers["steady"] = dict(servers), Notebook(LEGACY)
    with ExitStack() as stack:
        entries = {name: {"url": stack.enter_context(each).url, "expose": ["tenant"]} for name, each in servers.items()}
        settings = {"mcpServers": entries, "workers": 2, "limits": {"call_seconds": CALL_SECONDS}}
        proxy = stack.enter_context(Replica(Path(stack.enter_context(tempfile.TemporaryDirectory())), settings))
        workers = psutil.Process(proxy.process.pid).children()
        for worker in workers:
            worker.rlimit(resource.RLIMIT_DATA, (MEMORY_CAP // len(workers),) * 2)
        with Clients(proxy, servers) as clients:
            outages = list(disturb(failing, options.faults, options.seed))
        found = list(dict.fromkeys(problems(servers, clients, outages)))
        if any(sign in proxy.log.read_text() for sign in ("internal error", "Traceback", "a worker exited")):
            found.append(f"the proxy failed:\n{proxy.log.read_text()[-3000:]}")
    return "\n".join(f"error: {each}" for each in found) or 0


if __name__ == "__main__":
    sys.exit(main())
