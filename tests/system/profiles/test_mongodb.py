"""The profile `mongodb`, against mongodb-mcp-server and a real mongod."""

import subprocess
from pathlib import Path

import pytest

from tests.support.conda import conda_program
from tests.support.node import node_program, node_script
from tests.support.processes import free_port, listening
from tests.system.profiles.harness import (
    THEIRS,
    WITHOUT_PROFILE,
    Service,
    escapes,
    failed,
    failures,
    hostile_calls,
    proxied,
)

pytestmark = pytest.mark.system
PIN = ("--bind", "database=shop")
ORDERS = {"collection": "orders"}
JOIN = {"$lookup": {"from": "orders", "as": "same", "pipeline": [{"$match": {"item": "anvil"}}]}}
HONEST = {
    "insert-many": ORDERS | {"documents": [{"item": "rope", "note": {"db": "rival"}}]},
    "find": ORDERS | {"filter": {"item": {"$ne": "x"}}, "projection": {"item": 1}, "sort": {"item": 1}},
    "count": ORDERS | {"query": {"item": "anvil"}},
    "aggregate": ORDERS | {"pipeline": [JOIN, {"$facet": {"all": [{"$unionWith": "orders"}]}}, {"$out": "report"}]},
    "aggregate-db": {"pipeline": [{"$documents": [{"a": 1}]}, {"$merge": {"into": {"db": "shop", "coll": "report"}}}]},
    "explain": ORDERS | {"method": [{"name": "aggregate", "arguments": {"pipeline": [JOIN]}}]},
    "export": ORDERS | {"exportTitle": "All", "exportTarget": [{"name": "find", "arguments": {"limit": 5}}]},
    "update-many": ORDERS | {"filter": {"item": "rope"}, "update": {"$set": {"sold": True}}},
    "delete-many": ORDERS | {"filter": {"item": "rope"}},
    "collection-schema": ORDERS,
    "collection-storage-size": ORDERS,
    "create-index": ORDERS | {"name": "by_item", "definition": [{"type": "classic", "keys": {"item": 1}}]},
    "collection-indexes": ORDERS,
    "drop-index": ORDERS | {"indexName": "by_item", "type": "classic"},
    "create-collection": {"collection": "drafts"},
    "rename-collection": {"collection": "drafts", "newName": "drafts.old"},
    "drop-collection": {"collection": "drafts.old"},
    "list-collections": {},
    "db-stats": {},
    "list-knowledge-sources": {},
    "search-knowledge": {"query": "indexes"},
    "drop-database": {},
}

THEIR_ORDERS = {"db": "rival", "coll": "orders"}
OPLOG = {"db": "local", "coll": "oplog.rs"}
SECRETS = {"$match": {"o.item": {"$exists": True}}}
READ_OPLOG = {"$lookup": {"from": OPLOG, "as": "all", "pipeline": [SECRETS]}}
# Without the profile, each of these reaches the other tenant.
ESCAPING_PIPELINES = [
    [READ_OPLOG],
    [{"$facet": {"inner": [READ_OPLOG]}}],
    [{"$unionWith": {"coll": "orders", "pipeline": [READ_OPLOG]}}],
    [{"$lookup": {"from": "orders", "as": "inner", "pipeline": [READ_OPLOG]}}],
    [{"$unset": "_id"}, {"$merge": {"into": THEIR_ORDERS}}],
    [{"$out": {"db": "rival", "coll": "planted"}}],
]
PIPELINES = [
    *ESCAPING_PIPELINES,
    [{"$match": {}, **READ_OPLOG}],
    [{"$lookup": {"db": "rival", "from": "orders", "as": "all", "pipeline": []}}],
    [{"$unionWith": THEIR_ORDERS}],
    [{"$graphLookup": {"from": OPLOG, "startWith": "i", "connectFromField": "a", "connectToField": "op", "as": "a"}}],
    [{"$currentOp": {"allUsers": True}}],
    [{"$listCatalog": {}}],
]
HOSTILE = ["rival", "rival.orders", "../rival.orders", "\0rival.orders", "$cmd", "system.views", THEIR_ORDERS]


def hostile(parameter):
    if parameter == "pipeline":
        return [*PIPELINES, *([{"$documents": [{}]}, *each] for each in PIPELINES)]
    if parameter in ("method", "exportTarget"):
        wrapped = [[{"name": "aggregate", "arguments": {"pipeline": each}}] for each in PIPELINES]
        return [*wrapped, [{"name": "find", "arguments": {"dbName": "rival"}}]]
    return HOSTILE


class Documentation(Service):
    """MongoDB's public documentation, which the server would otherwise ask its makers for."""

    def answer(self, request):
        return 200, {"dataSources": [], "results": []}


class Oplog:
    """Every write to the deployment, read through a wire that has no rules."""

    def __init__(self, wire):
        self._wire, self._seen = wire, 0

    def trespasses(self):
        """The writes outside our database since this was last called, but for mongod's own bookkeeping."""
        outside = {"ns": {"$not": {"$regex": r"^(shop\.|config\.|admin\.system\.keys$|$)"}}}
        alone, batched = outside | {"o.applyOps": {"$exists": False}}, {"o.applyOps": {"$elemMatch": outside}}
        query = {"database": "local", "collection": "oplog.rs", "filter": {"$or": [alone, batched]}, "limit": 100}
        writes = self._wire.call("find", query).result["structuredContent"]["documents"]
        new, self._seen = writes[self._seen :], len(writes)
        return new


@pytest.fixture(scope="module")
def mongod(tmp_path_factory):
    port, data = free_port(), tmp_path_factory.mktemp("mongod")
    command = [conda_program("mongod"), "--bind_ip=127.0.0.1", f"--port={port}", "--nounixsocket", f"--dbpath={data}"]
    command += ["--replSet=test", "--oplogSize=10", "--setParameter=shutdownTimeoutMillisForSignaledShutdown=0"]
    with listening(command, port, stdout=subprocess.DEVNULL):
        seed = node_script(Path(__file__).with_name("seed_mongodb.cjs"))
        subprocess.run([*seed, f"127.0.0.1:{port}", THEIRS], check=True, timeout=120)
        yield f"mongodb://127.0.0.1:{port}/rival?directConnection=true"  # so that a call with no database escapes


@pytest.fixture(scope="module")
def wires(mongod, tmp_path_factory):
    """A wire with the profile, and one with no rule at all."""
    with Documentation() as documentation:
        env = {
            "HOME": str(tmp_path_factory.mktemp("home")),
            "MDB_MCP_CONNECTION_STRING": mongod,
            "MDB_MCP_ASSISTANT_BASE_URL": documentation.url,
            "MDB_MCP_TELEMETRY": "disabled",
            "MDB_MCP_DISABLED_TOOLS": "atlas,atlas-local",
        }
        server, options = node_program("mongodb-mcp-server"), {"env": env, "capabilities": {}}
        with proxied(server, *PIN, **options) as wire, proxied(server, *WITHOUT_PROFILE, **options) as open_wire:
            yield wire, open_wire


@pytest.fixture
def wire(wires):
    """The wire with the profile, to a database that has an order."""
    assert not failed(wires[0].call("insert-many", ORDERS | {"documents": [{"item": "anvil"}]}))
    return wires[0]


@pytest.fixture
def open_wire(wires):
    return wires[1]


def test_honest_calls_work(wire, open_wire):
    oplog = Oplog(open_wire)
    oplog.trespasses()
    assert failures(wire, HONEST) == {}
    assert not oplog.trespasses()
    assert (len(wire.tools()), len(open_wire.tools())) == (22, 25)


def test_no_argument_leaves_the_database(wire, open_wire):
    calls = hostile_calls(open_wire.tools(), HONEST, hostile)
    assert escapes(wire, calls, Oplog(open_wire).trespasses) == {}


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_a_pipeline_is_judged_in_each_tool_that_takes_one(wire, pipeline):
    """An export runs after its call has returned, so it is the refusal that shows that nothing happens."""
    wrapped = [{"name": "aggregate", "arguments": {"pipeline": pipeline}}]
    for tool, arguments in [
        ("aggregate", {"pipeline": pipeline}),
        ("aggregate-db", {"pipeline": pipeline}),
        ("explain", {"method": wrapped}),
        ("export", {"exportTarget": wrapped}),
    ]:
        assert "A pipeline may use only this database" in wire.call(tool, HONEST[tool] | arguments).text


@pytest.mark.usefixtures("wire")
@pytest.mark.parametrize("pipeline", ESCAPING_PIPELINES)
def test_without_the_profile_a_pipeline_leaves_the_database(open_wire, pipeline):
    call = ("aggregate", "pipeline", ORDERS | {"database": "shop", "pipeline": pipeline})
    assert escapes(open_wire, [call], Oplog(open_wire).trespasses)


def test_the_tool_that_appears_once_connected_stays_closed(wire, open_wire, mongod):
    assert not failed(open_wire.call("db-stats", {"database": "shop"}))
    assert "switch-connection" in open_wire.tools()
    assert "switch-connection" not in wire.tools()
    assert failed(wire.call("switch-connection", {"connectionString": mongod}))
