"""The `login` and `logout` commands."""

import asyncio
import logging
from typing import Annotated

from cyclopts import Parameter
from mcp.client import oauth
from rich.text import Text

from mcp_secure_params.cli.arguments import UsageError, from_environment, literal, repeated, url_target
from mcp_secure_params.cli.reports import clip, show
from mcp_secure_params.cli.terminal import PROGRAM, plain, say
from mcp_secure_params.transport.targets import Url, is_trustworthy
from mcp_secure_params.upstream.sign_in.file import SignIn, SignInError, SignInFile
from mcp_secure_params.upstream.sign_in.issuer import renewal_time, revoke

# Where a client that was registered by hand gets its answer, unless it was registered with another.
REDIRECT_URI = "http://127.0.0.1:8976/callback"


def login(
    url: str,
    /,
    *,
    scope: Annotated[tuple[str, ...], repeated("SCOPE")] = (),
    issuer: Annotated[str | None, Parameter(metavar="URL")] = None,
    client_id: Annotated[str | None, Parameter(metavar="ID")] = None,
    client_secret_env: Annotated[str | None, Parameter(metavar="ENVVAR")] = None,
    redirect_uri: Annotated[str | None, Parameter(metavar="URL")] = None,
) -> int:
    """Sign in to a server in the browser.

    Your stdio proxies, `inspect` and `call` then use the tokens, and renew them. For example:

        mcp-secure-params login https://mcp.example.com/mcp

    Args:
        url: The server's URL.
        scope: Ask for this scope, instead of those that the server suggests. May be repeated.
        issuer: The authorization server, instead of the first that the server names.
        client_id: A client that you registered at --issuer, if that does not let clients register themselves.
        client_secret_env: The environment variable that holds that client's secret, if it has one.
        redirect_uri: The loopback URL that it was registered with. By default http://127.0.0.1:8976/callback.
    """
    target = _server(url)
    if not is_trustworthy(target.url):
        raise UsageError("tokens go only to a URL that starts with https://, unless the host is loopback")
    if not client_id and (client_secret_env or redirect_uri):
        raise UsageError("--client-secret-env and --redirect-uri go with --client-id")
    secret = from_environment(client_secret_env, "--client-secret-env") if client_secret_env else None
    client = None
    if client_id:
        if not issuer:  # the server could otherwise name an issuer of its own, and collect the client's credentials
            raise UsageError("--client-id needs --issuer, the authorization server where it is registered")
        client = oauth.RegisteredClient(issuer=issuer, client_id=client_id, client_secret=secret)
    try:
        settings = oauth.ServerSettings(
            scopes=[word for each in scope for word in each.split()] or None,
            issuer=issuer,
            client=client,
            redirect_uri=(redirect_uri or REDIRECT_URI) if client else None,
            allow_fixed_redirect_uri=client is not None,
        )
    except ValueError as error:
        raise UsageError(str(error)) from None
    asyncio.run(_sign_in(target, settings, secret))
    show(Text(plain(f"Signed in to {target}."), "bold"), wrap=False)
    return 0


def logout(url: str, /) -> int:
    """Remove the sign-in to a server, and have its tokens revoked.

    Args:
        url: The server's URL.
    """
    target = _server(url)
    file = SignInFile(target.url)
    if file.stamp() is None:
        raise UsageError(f"there is no sign-in to {target}")
    asyncio.run(_sign_out(file))
    show(Text(plain(f"Signed out of {target}."), "bold"), wrap=False)
    return 0


def _server(url: str) -> Url:
    return url_target(literal(url, "the server's URL"))


async def _sign_in(target: Url, settings: oauth.ServerSettings, client_secret: str | None) -> None:
    logging.getLogger("mcp").setLevel(logging.CRITICAL)  # what the SDK would log, it raises
    app = oauth.OAuthApp(PROGRAM, store=oauth.InMemoryOAuthStore(), server_settings={target.url: settings})
    user = app.auth(target.url, user_id="user")
    try:
        await oauth.authorize_in_browser(user)
    except oauth.PreRegistrationRequiredError as error:
        raise SignInError(
            f"{error.issuer} does not let clients register themselves; register one there with the redirect URI "
            f"{REDIRECT_URI}, and give --issuer and --client-id. A server that takes only API keys needs no login: "
            "give it the key as a header"
        ) from None
    except oauth.OAuthError as error:
        raise SignInError(clip(f"cannot sign in to {target}: {error}")) from None
    tokens = await user.get_tokens()
    assert tokens and tokens.client
    file, expiry = SignInFile(target.url), tokens.expires_at
    sign_in = SignIn(
        server=file.server,
        access_token=tokens.access_token,
        refresh_token=tokens.refresh_token,
        renew_at=expiry and renewal_time(tokens.issued_at, expiry - tokens.issued_at),
        resource=tokens.resource,
        token_endpoint=tokens.authorization_server.token_endpoint,
        revocation_endpoint=tokens.authorization_server.revocation_endpoint,
        client_id=tokens.client.client_id,
        client_secret=client_secret or tokens.client.client_secret,
        client_authentication=tokens.client.token_endpoint_auth_method,
    )
    async with file.locked():
        file.write(sign_in)


async def _sign_out(file: SignInFile) -> None:
    async with file.locked():
        try:
            if sign_in := file.read():
                await revoke(sign_in)
        except SignInError as error:
            say(f"warning: the tokens are removed, and not revoked: {error}")
        file.path.unlink(missing_ok=True)
