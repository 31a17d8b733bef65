"""The checks that need only `tools/list`."""

from dataclasses import dataclass, field, replace

from mcp_secure_params.check import checks
from mcp_secure_params.check.report import Verdicts
from mcp_secure_params.check.schemas import Tool
from mcp_secure_params.check.session import Session
from mcp_secure_params.check.wire import Exchange
from mcp_secure_params.transport.messages import Message

# Enough for 10,000 tools at ten a page. A server that has more is handing out cursors without end.
MAX_PAGES = 1000


@dataclass(slots=True)
class Listing:
    """Every page of one `tools/list`. If `fault` is set, the last page is the cause."""

    pages: list[Exchange] = field(default_factory=list)
    tools: dict[str, Message] = field(default_factory=dict)
    fault: str | None = None

    @classmethod
    async def fetch(cls, session: Session) -> "Listing":
        listing = cls()
        params: Message = {}
        for _ in range(MAX_PAGES):
            listing.pages.append(page := await session.request("tools/list", params))
            tools = page.result.get("tools")
            if not (isinstance(tools, list) and all(type(it) is dict and type(it.get("name")) is str for it in tools)):
                listing.fault = f"tools/list got {page.outcome}, and no array of named tools."
                return listing
            listing.tools |= {tool["name"]: tool for tool in tools}
            if page.result.get("nextCursor") in (None, ""):
                return listing
            params = {"cursor": page.result["nextCursor"]}
        listing.fault = f"tools/list had not ended after {MAX_PAGES} pages."
        return listing

    def secure_tools(self) -> dict[str, Tool]:
        return {name: Tool.read(it) for name, it in self.tools.items() if it.get("secureInputSchema") is not None}

    def excerpt(self, name: str) -> Exchange:
        """The exchange that listed a tool, without the other tools."""
        return replace(self.pages[0], response={"result": {"tools": [self.tools[name]]}})


def judge_schemas(verdicts: Verdicts, listing: Listing, tools: dict[str, Tool]) -> None:
    for name, tool in tools.items():
        evidence, secure = listing.excerpt(name), tool.secure
        fault = secure.fault and f"The secureInputSchema of {name!r} {secure.fault}."
        verdicts.judge(checks.SCHEMA_VALID, fault, evidence)

        shared = sorted(secure.names & tool.public.names)
        verdicts.judge(checks.NO_OVERLAP, f"Both schemas of {name!r} have {shared[0]!r}." if shared else None, evidence)

        secrets = secure.secrets()
        exposed = [path for path in secure.mirrors().values() if any(path[: len(it)] == it for it in secrets)]
        fault = f"The secret {exposed[0][-1]!r} of {name!r} has x-mcp-header." if exposed else None
        verdicts.judge(checks.NO_SECRET_HEADER, fault, evidence)


def judge_variants(verdicts: Verdicts, capable: Listing, plain: Listing, tools: dict[str, Tool]) -> None:
    """Compare what a client with the extension was shown with what one without it was."""
    if plain.fault:
        verdicts.judge(checks.LIST_FILTER, f"Without the capability, {plain.fault}", plain.pages[-1])
        verdicts.skip([checks.CACHE_SCOPE], "A client without the extension got no list.")
        return
    for name, tool in tools.items():
        if tool.needs_values and name in plain.tools:
            fault = f"{name!r} needs secure values, and is listed to a client without the extension."
            verdicts.judge(checks.LIST_FILTER, fault, plain.excerpt(name))
        elif tool.needs_values:
            verdicts.judge(checks.LIST_FILTER, None)
    verdicts.skip([checks.LIST_FILTER], "No tool has a required secure parameter.")

    shared = [page for page in capable.pages + plain.pages if page.result.get("cacheScope") != "private"]
    if shared and capable.tools != plain.tools:
        rest = {key: value for key, value in shared[0].result.items() if key not in ("tools", "_meta")}
        evidence = replace(shared[0], response={"result": {**rest, "tools": "..."}})
        verdicts.judge(checks.CACHE_SCOPE, "The list varies with the capability, and is not private.", evidence)
    else:
        verdicts.judge(checks.CACHE_SCOPE, None)
