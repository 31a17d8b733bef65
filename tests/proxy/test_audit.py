import json
import multiprocessing
import resource
from contextlib import contextmanager
from decimal import Decimal

import pytest

from mcp_secure_params.core.errors import Refusal, SettingsError
from mcp_secure_params.core.sealing import Sealer
from mcp_secure_params.policy.caller import Caller
from mcp_secure_params.proxy.calls import CallRecord
from mcp_secure_params.proxy.observers import audit
from mcp_secure_params.proxy.observers.audit import AuditTrail

SEALER = Sealer("k" * 32)
# Large enough that the limit on file sizes, which stands for a full disk, does not touch pytest's own files.
FILLER = b"\n" * 4_000_000


def call(caller="alice", **fields):
    fields = {"tool": "query", "forwarded": True, "outcome": "ok"} | fields
    return CallRecord("orders", Caller(caller), {}, None, 1_800_000_000.25, **fields)


def records(path):
    return [json.loads(line) for line in path.read_bytes().split(b"\n") if line]


def callers(path):
    return [record["caller"] for record in records(path)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "audit.jsonl"


@pytest.fixture
def trail(path):
    trail = AuditTrail(path, SEALER)
    yield trail
    trail.close()


@contextmanager
def disk_with_room_for(room, path):
    with path.open("ab") as file:
        file.write(FILLER)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + room, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_version_1_of_the_record_is_exactly_this(trail, path):
    trail.end(call(values={"tenant": "acme"}, overridden=("tenant",)), 0.0123456)
    assert path.read_text() == (
        '{"version":1,"time":"2027-01-15T08:00:00.250000Z","caller":"alice","server":"orders","tool":"query",'
        '"decision":"allowed","outcome":"ok","reason":null,"duration_ms":12.346,'
        '"secure":{"tenant":"ef177122ef75705323360ecfbf56e1ca"},"overridden":["tenant"]}\n'
    )


def test_fingerprints_are_equal_only_for_equal_values_under_one_key(trail, path):
    other = AuditTrail(path, Sealer("x" * 32))
    for writer, value in [(trail, "1"), (trail, "1"), (trail, 1), (trail, Decimal("1.5")), (other, "1")]:
        writer.end(call(values={"tenant": value}), 0)
    other.close()
    first, *rest = (record["secure"]["tenant"] for record in records(path))
    assert first == rest[0] and len(set(rest)) == 4


def test_a_caller_cannot_forge_a_record_through_its_name(trail, path):
    trail.end(call(name := 'a"}\n{"caller":"b\ud800'), 0)
    assert callers(path) == [name]


def test_the_file_is_private_and_is_never_truncated(trail, path):
    trail.end(call("first"), 0)
    again = AuditTrail(path, SEALER)
    again.end(call("second"), 0)
    again.close()
    assert callers(path) == ["first", "second"] and path.stat().st_mode & 0o077 == 0


def test_processes_that_share_the_file_do_not_mix_their_records(path):
    def work(name):
        trail = AuditTrail(path, SEALER)
        for _ in range(1000):
            trail.end(call(name * 5000), 0)

    workers = [multiprocessing.get_context("fork").Process(target=work, args=[name]) for name in "abc"]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert sorted(callers(path)) == [name * 5000 for name in "abc" for _ in range(1000)]


def test_a_rotated_file_gets_records_until_the_trail_is_reopened(trail, path):
    old = path.rename(path.with_suffix(".1"))
    trail.end(call("before"), 0)
    trail.reopen()
    trail.end(call("after"), 0)
    assert (callers(old), callers(path)) == (["before"], ["after"])


def test_if_reopening_fails_the_old_file_stays_in_use(trail, path, caplog):
    old = path.rename(path.with_suffix(".1"))
    path.mkdir()
    trail.reopen()
    trail.end(call(), 0)
    assert callers(old) == ["alice"] and "cannot reopen" in caplog.text


@pytest.mark.parametrize("seconds", [0, 600])
def test_a_deleted_file_is_made_again(trail, path, seconds):
    trail.end(call(), 0)
    path.unlink()
    trail.end(call(), seconds)
    assert callers(path) == ["alice"]


def test_a_path_that_cannot_be_written_stops_the_start(tmp_path):
    with pytest.raises(SettingsError, match=r"missing/audit\.jsonl: No such file"):
        AuditTrail(tmp_path / "missing/audit.jsonl", SEALER)


@pytest.mark.parametrize("room", [0, 40])
def test_a_full_disk_refuses_calls_and_every_record_arrives_once_there_is_room(trail, path, caplog, room):
    with disk_with_room_for(room, path):
        trail.end(call("first"), 0)
        with pytest.raises(Refusal) as raised:
            trail.begin(call())
        trail.end(call("second"), 0)
        assert not trail.healthy
    assert (raised.value.code, raised.value.reason) == (-32603, "audit_failed")
    assert '"caller":"first"' in caplog.text and '"caller":"second"' in caplog.text
    other = AuditTrail(path, SEALER)
    other.end(call("another worker"), 0)
    other.close()
    assert trail.healthy
    trail.begin(call())
    assert callers(path) == ["another worker", "first", "second"]


def test_records_past_the_backlog_and_those_left_at_the_stop_are_in_the_log(path, caplog, monkeypatch):
    monkeypatch.setattr(audit, "MAX_BACKLOG_BYTES", 300)
    trail = AuditTrail(path, SEALER)
    with disk_with_room_for(0, path):
        for n in range(10):
            trail.end(call(f"user-{n}"), 0)
        trail.close()
    logged = [json.loads(line.partition("audit record: ")[2]) for line in caplog.messages[:-1]]
    assert [record["caller"] for record in logged] == [f"user-{n}" for n in range(10)]
    assert "never reached" in caplog.messages[-1]
