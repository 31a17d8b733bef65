"""One entry of `mcpServers`, in our spelling or in that of a host."""

from collections.abc import Iterator
from dataclasses import replace

from mcp_secure_params.config.apps import APP, read_app
from mcp_secure_params.config.layers import LAYERED_FIELDS, layered_policy
from mcp_secure_params.config.settings import ServerSettings
from mcp_secure_params.config.targets import IGNORED_KEYS, TARGET_FIELDS, read_target
from mcp_secure_params.config.url_template import UrlTemplate
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.notation.shapes import FLAGS, record
from mcp_secure_params.core.notation.variables import variables_in
from mcp_secure_params.policy.policy import Policy
from mcp_secure_params.policy.sources import with_their_parts

SERVER = record({**TARGET_FIELDS, "app": APP, **LAYERED_FIELDS}, ignored=IGNORED_KEYS).named("server")


def secret_variables(server: Node) -> Iterator[str]:
    """The variables of a server's headers and secret values. It need not be valid, since it may not be wanted."""
    yield from variables_in(headers) if (headers := server.members.get("headers")) else ()
    tools = server.members["tools"].members.values() if "tools" in server.members else ()
    for sources in (
        each.members[key] for each in (server, *tools) for key in ("bind", "values") if key in each.members
    ):
        for source in sources.members.values():
            variable, secret = source.members.get("env"), source.members.get("secret")
            if FLAGS.get(str(secret.value).lower(), True) if secret else variable:
                yield from [str(variable.value)] if variable else variables_in(source)


def read_server(name: str, node: Node, withheld: frozenset[str]) -> ServerSettings:
    given = SERVER.read(node)
    target = read_app(given, node) if "app" in given else read_target(given, node, withheld)
    policy = layered_policy(given, node)
    return ServerSettings(
        name, target, _for_template(policy, target, node) if isinstance(target, UrlTemplate) else policy
    )


def is_held_to_claim(server: ServerSettings, claim: str) -> bool:
    """Whether `claim` is required, or goes into a server-wide pin or scoping rule, the server's URL or a header."""
    policy = server.policy.profile.with_policy(server.policy) if server.policy.profile else server.policy
    if any(claim in each.claims for each in policy.rules.require):
        return True
    confinements = [each for all_of_one in policy.rules.confine.values() for each in all_of_one]
    used = [name for name, pin in policy.rules.pins.items() if pin.required]
    used += [name for each in confinements if each.scoping for name in each.uses]
    used += server.target.names if isinstance(server.target, UrlTemplate) else ()
    return any(policy.sources[name].claim == (claim,) for name in with_their_parts(used, policy.sources))


def _for_template(policy: Policy, template: UrlTemplate, node: Node) -> Policy:
    """`policy` with the values that are credentials as secrets. Raises unless every request can fill `template`."""
    sources = policy.sources
    for name in sorted(template.names - sources.keys()):
        raise node.error(f"the URL or a header uses ${{value:{name}}}, which is not under values or bind")
    for name in with_their_parts(sorted(template.names), sources):
        if sources[name].from_host:
            raise node.error(f"the URL and headers cannot use {quote(name)}, which the host sends only with a call")
    secrets = {name: replace(sources[name], secret=True) for name in template.credentials if name in policy.values}
    return replace(policy, values={**policy.values, **secrets})
