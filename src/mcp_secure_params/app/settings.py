"""What an app's own arguments mean to the proxy that serves it."""

from dataclasses import replace

from mcp_secure_params.app.loading import load
from mcp_secure_params.config.settings import ServerSettings, Settings
from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.core.limits import DEFAULT_LIMITS
from mcp_secure_params.policy.policy import Policy
from mcp_secure_params.transport.targets import App


def with_apps_own(settings: Settings) -> Settings:
    """`settings`, with each app's choices wherever they make none. This imports the apps. Raises SettingsError."""
    servers, limits = dict(settings.servers), settings.limits
    for name, server in settings.servers.items():
        if isinstance(server.target, App):
            servers[name] = _completed(server, server.target, settings)
            if len(servers) == 1 and limits == DEFAULT_LIMITS:
                limits = load(server.target).limits
    return replace(settings, servers=servers, limits=limits)


def _completed(server: ServerSettings, target: App, settings: Settings) -> ServerSettings:
    app = load(target)
    if app.settings.auth and settings.listen:
        raise SettingsError(
            f"{target} checks tokens itself, in an HTTP server that is not used here; move its auth to the config file"
        )
    policy = server.policy
    if not settings.auth and replace(policy, on_collision=None, shared=False) == Policy():
        policy = replace(policy, allow=frozenset({"all"}))
    return replace(server, policy=replace(policy, on_collision=policy.on_collision or app.on_collision))
