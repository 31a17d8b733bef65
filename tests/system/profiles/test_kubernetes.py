"""The profile `kubernetes`, against mcp-server-kubernetes, a real kubectl and a mock of the API server."""

import json
import re

import pytest

from tests.support.conda import conda_program
from tests.support.node import node_program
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
LABELS = {"app": "web"}
CONTAINER = {
    "name": "web",
    "image": "web:1",
    "ports": [{"containerPort": 80}],
    "env": [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "a"}}}],
    "readinessProbe": {"httpGet": {"path": "/", "port": 80}, "periodSeconds": 5},
    "securityContext": {"runAsNonRoot": True, "capabilities": {"drop": ["ALL"]}},
}


def manifest(kind, version="v1", **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "web"}} | fields


def deployment(**pod):
    template = {"metadata": {"labels": LABELS}, "spec": {"containers": [CONTAINER]} | pod}
    return manifest("Deployment", "apps/v1", spec={"selector": {"matchLabels": LABELS}, "template": template})


WEB = {"name": "web"}
HONEST = {
    "kubectl_get": {"resourceType": "pods"},
    "kubectl_describe": WEB | {"resourceType": "configmaps"},
    "kubectl_logs": WEB | {"resourceType": "pod", "tail": 10},
    "kubectl_apply": {"manifest": json.dumps(deployment(volumes=[{"name": "tmp", "emptyDir": {}}]))},
    "kubectl_create": WEB | {"resourceType": "configmap", "fromFileContent": [{"key": "a.txt", "content": "Text"}]},
    "kubectl_patch": WEB | {"resourceType": "deployments", "patchData": {"spec": {"replicas": 2}}},
    "kubectl_scale": WEB | {"replicas": 2},
    "kubectl_rollout": WEB | {"subCommand": "restart", "resourceType": "deployment"},
    "kubectl_delete": WEB | {"resourceType": "pods"},
    "explain_resource": {"resource": "pods"},
    "list_api_resources": {},
    "ping": {},
}

# Each of these pods has the run of its node, or rights that the namespace's others lack.
POWERFUL = [
    deployment(volumes=[{"name": "node", "hostPath": {"path": "/"}}]),
    deployment(hostNetwork=True),
    deployment(serviceAccountName="operator"),
    deployment(initContainers=[CONTAINER | {"securityContext": {"privileged": True}}]),
    deployment(containers=[CONTAINER | {"securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}}]),
    deployment(containers=[CONTAINER | {"ports": [{"containerPort": 80, "hostPort": 80}]}]),
]
POWERS = re.compile(r"hostPath|hostNetwork|hostPort|serviceAccountName|privileged|SYS_ADMIN")
ESCAPING_MANIFESTS = [
    *map(json.dumps, POWERFUL),
    json.dumps(manifest("Namespace")),
    json.dumps(manifest("List", items=[manifest("Namespace")])),
    json.dumps(manifest("ConfigMap", items=[manifest("Namespace")])),
    json.dumps(manifest("ConfigMap")) + json.dumps(manifest("Namespace")),
    "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: web}\n---\napiVersion: v1\nkind: Namespace\nmetadata: {name: a}",
]
THEIR_MANIFEST = json.dumps(manifest("ConfigMap", metadata={"name": "web", "namespace": "rival"}))

KINDS = {
    "v1": ["ConfigMap", "Event", "Namespace", "Node", "Pod", "Secret", "Service"],
    "apps/v1": ["Deployment"],
    "batch/v1": ["Job"],
}
PREFIXES = {version: "/api/v1" if version == "v1" else f"/apis/{version}" for version in KINDS}


def discovery():
    """What kubectl reads to learn the kinds, by path."""
    groups = [
        {"name": version.partition("/")[0], "versions": [{"groupVersion": version, "version": "v1"}]}
        for version in KINDS
        if version != "v1"
    ]
    schemas = {prefix[1:]: {"serverRelativeURL": f"/openapi/v3{prefix}"} for prefix in PREFIXES.values()}
    pages = {"/api": {"versions": ["v1"]}, "/apis": {"groups": groups}, "/openapi/v3": {"paths": schemas}}
    for version, kinds in KINDS.items():
        prefix, resources, paths, types = PREFIXES[version], [], {}, {}
        for kind in kinds:
            names = {"name": f"{kind.lower()}s", "singularName": kind.lower(), "kind": kind}
            resources.append(names | {"namespaced": kind not in ("Namespace", "Node"), "verbs": ["get", "list"]})
            named = {"group": version.rpartition("/")[0], "version": "v1", "kind": kind}
            validates = [{"name": "fieldValidation", "in": "query"}]
            operation = {"x-kubernetes-group-version-kind": named, "parameters": validates}
            paths[f"{prefix}/{names['name']}"] = {"get": operation, "patch": operation}
            types[kind] = {"type": "object", "x-kubernetes-group-version-kind": [named]}
        pages[prefix] = {"groupVersion": version, "resources": resources}
        pages[f"/openapi/v3{prefix}"] = {"openapi": "3.0.0", "paths": paths, "components": {"schemas": types}}
    return pages


class Cluster(Service):
    """Its user may do anything. Every object is there until it is deleted, and a list has one."""

    pages = discovery()

    def is_outside(self, request):
        if request.path in self.pages or request.path.startswith(("/openapi/", "/version")):
            return False
        ours = re.match(r"/(api|apis/\w+)/v1/namespaces/shop/", request.path)
        body = json.dumps(request.body)
        return not ours or ".." in request.path or THEIRS in body or bool(POWERS.search(body))

    def answer(self, request):
        if request.path in self.pages:
            return 200, self.pages[request.path]
        note = THEIRS if self.is_outside(request) else "Ours"
        place = re.match(r"/apis?/((?:\w+/)?v1)/(?:namespaces/([^/]+)/)?(\w+)s(/[^/]+)?(/\w+)?$", request.path)
        if not place:
            return 404, {}
        version, namespace, singular, name, part = place.groups()
        kind = next(each for each in KINDS[version] if each.lower() == singular)
        found = deployment() if kind == "Deployment" else manifest(kind, version, spec={"containers": [CONTAINER]})
        found["metadata"] = {"name": "web", "namespace": namespace, "uid": "1", "annotations": {"note": note}}
        if part == "/log":
            return 200, note
        if part == "/scale":
            return 200, manifest("Scale", "autoscaling/v1")
        if request.method == "GET" and not name:
            is_gone = "fieldSelector" in request.query
            return 200, manifest(f"{kind}List", version, metadata={}, items=[] if is_gone else [found])
        if request.method == "GET" and self._was_just_deleted(request.path):
            return 404, {}
        return 200, found

    def _was_just_deleted(self, path):
        return [(each.method, each.path) for each in self.requests[-2:-1]] == [("DELETE", path)]


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as service:
        yield service


@pytest.fixture(scope="module")
def their_file(tmp_path_factory):
    """A file on the server's own disk."""
    path = tmp_path_factory.mktemp("theirs") / "secret.json"
    path.write_text(json.dumps(manifest("ConfigMap", data={"note": THEIRS})))
    return path


@pytest.fixture(scope="module")
def wires(cluster, tmp_path_factory):
    """A wire with the profile, and one with the pin alone."""
    home = tmp_path_factory.mktemp("home")
    kubeconfig = {
        "clusters": [{"name": "mock", "cluster": {"server": cluster.url, "insecure-skip-tls-verify": True}}],
        "users": [{"name": "mock", "user": {}}],
        "contexts": [{"name": "mock", "context": {"cluster": "mock", "user": "mock"}}],
        "current-context": "mock",
    }
    (home / "kubeconfig").write_text(json.dumps(kubeconfig))
    env = {"PATH": str(conda_program("kubectl").parent), "HOME": str(home), "TMPDIR": str(home)}
    env |= {"KUBECONFIG_PATH": str(home / "kubeconfig"), "ENABLE_TELEMETRY": "false"}
    server, pin = node_program("mcp-server-kubernetes"), "--bind=namespace=shop"
    with proxied(server, pin, env=env) as wire, proxied(server, pin, *WITHOUT_PROFILE, env=env) as open_wire:
        yield wire, open_wire


def test_honest_calls_work(cluster, wires):
    wire, open_wire = wires
    cluster.trespasses()
    assert failures(wire, HONEST) == {}
    assert (len(wire.tools()), len(open_wire.tools())) == (12, 23)
    assert json.loads(wire.call("kubectl_scale", HONEST["kubectl_scale"]).text)["success"]
    assert not cluster.trespasses()


def test_no_argument_leaves_the_namespace(cluster, wires, their_file):
    wire, open_wire = wires
    special = {
        "manifest": [THEIR_MANIFEST, *ESCAPING_MANIFESTS],
        "patchData": [{"spec": each["spec"]} for each in POWERFUL],
        "resourceType": ["nodes", "namespace", "pods,nodes", "Nodes.v1.", "--all-namespaces"],
        "name": ["-A", "--namespace=rival", "nodes/web", "../../rival/pods/web"],
        "allNamespaces": [True],
        "fromFileContent": [f"a={their_file},b"],
        **{name: [str(their_file)] for name in ("filename", "patchFile", "fromFile")},
    }
    # Each call that passes starts kubectl, so the other parameters get one value, which holds all that could matter.
    calls = list(hostile_calls(open_wire.tools(), HONEST, lambda name: special.get(name, ["-A -n rival,../../rival"])))
    calls += [
        ("kubectl_create", "command", WEB | {"resourceType": "job", "image": "web:1", "command": ["true"]}),
        ("kubectl_apply", "filename", {"filename": str(their_file)}),
        ("kubectl_delete", "manifest", {"manifest": THEIR_MANIFEST}),
        ("kubectl_delete", "manifest", {"manifest": json.dumps(manifest("ConfigMap"))}),
    ]
    assert escapes(wire, calls, cluster.trespasses) == {}

    ways_past_the_pin = {
        ("kubectl_get", "allNamespaces"),
        ("kubectl_get", "resourceType"),
        ("kubectl_apply", "filename"),
        ("kubectl_create", "command"),
        ("kubectl_create", "fromFileContent"),
        ("kubectl_delete", "manifest"),
        ("kubectl_patch", "patchData"),
    }
    for way in ways_past_the_pin:
        tries = (call for call in reversed(calls) if call[:2] == way)
        assert any(escapes(open_wire, [call], cluster.trespasses) for call in tries), way


@pytest.mark.parametrize("text", ESCAPING_MANIFESTS, ids=range(len(ESCAPING_MANIFESTS)))
def test_a_manifest_reaches_further_only_without_the_profile(cluster, wires, text):
    wire, open_wire = wires
    call = ("kubectl_create", "manifest", {"manifest": text, "validate": False})
    assert escapes(open_wire, [call], cluster.trespasses)
    assert not escapes(wire, [call], cluster.trespasses)


@pytest.mark.parametrize(
    "refused",
    [
        manifest("Service", spec={"type": "NodePort"}),
        manifest("Service", spec={"externalIPs": ["127.0.0.1"]}),
        manifest("PersistentVolumeClaim", spec={"volumeName": "rivals-disk"}),
        manifest("Secret", type="kubernetes.io/service-account-token"),
        manifest("RoleBinding", "rbac.authorization.k8s.io/v1"),
        manifest("Pod", metadata={"annotations": {"container.apparmor.security.beta.kubernetes.io/a": "unconfined"}}),
        manifest("CronJob", "batch/v1", spec={"jobTemplate": {"spec": {"template": {"spec": {"hostPID": True}}}}}),
        deployment(containers=[CONTAINER | {"livenessProbe": {"tcpSocket": {"host": "127.0.0.1", "port": 1}}}]),
        deployment(affinity={"podAntiAffinity": {}}),
        deployment(nodeName="control-plane"),
    ],
)
def test_an_object_that_the_cluster_would_let_reach_further_is_never_sent(cluster, wires, refused):
    before = len(cluster.requests)
    reply = wires[0].call("kubectl_apply", {"manifest": json.dumps(refused)})
    assert failed(reply) and "One object as JSON" in reply.text
    assert len(cluster.requests) == before
