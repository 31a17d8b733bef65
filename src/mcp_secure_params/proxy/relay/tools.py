"""`tools/list` and `tools/call`: where the rules meet the traffic."""

from mcp_secure_params.core.admission import admit, check_arguments, collisions, tool_name
from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.headers import mirror_headers
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.protocol import SECURE_ARGUMENTS, declares_extension
from mcp_secure_params.core.rounds import Round
from mcp_secure_params.core.sealing import Sealer
from mcp_secure_params.proxy.calls import Call
from mcp_secure_params.proxy.downstream.request import Request
from mcp_secure_params.proxy.relay.bridge import send_upstream
from mcp_secure_params.proxy.relay.links import Links
from mcp_secure_params.proxy.relay.tasks import Tasks
from mcp_secure_params.transport.messages import Message
from mcp_secure_params.upstream.background import log
from mcp_secure_params.upstream.eras import legacy_tool, with_meta


class Tools:
    def __init__(self, links: Links, sealer: Sealer, tasks: Tasks) -> None:
        self._links, self._sealer, self._tasks = links, sealer, tasks

    async def list(self, request: Request) -> Message:
        link = await self._links.choose(request)
        response = await send_upstream(link, request, request.params, None)
        if (page := response.get("result")) is None:
            return response
        capable, policy = declares_extension(request.capabilities), request.screen.policy
        verdicts = await policy.judge_all(link.catalogue, link.catalogue.learn(page))
        tools = [shown for each in verdicts if each.ruled and (shown := each.ruled.tool.listing(capable))]
        if request.session and link.opened and link.opened.modern:
            tools = [legacy_tool(tool) for tool in tools]
        # The list varies with a capability, which caches leave out of their keys.
        scope = {} if request.session and "cacheScope" not in page else {"cacheScope": "private"}
        return {**response, "result": policy.sources.masker.listing({**page, "tools": tools, **scope})}

    async def call(self, request: Request, call: Call) -> Message:
        params, caller, screen = request.params, request.caller, request.screen
        name = tool_name(params)
        link = await self._links.choose(request)
        policy = screen.policy
        ruled = await policy.find(link.catalogue, name)
        if ruled is None:
            raise Refusal(Reason.UNKNOWN_TOOL, f"Unknown tool: {quote(name)}")
        tool, call.tool = ruled.tool, name

        try:
            admitted = admit(
                tool,
                params,
                capable=declares_extension(request.capabilities),
                on_collision=policy.settings.on_collision,
                headers=None if request.session else request.headers,
                limits=policy.limits,
            )
        except Refusal:
            call.overridden = tuple(sorted(set(collisions(tool, params.get("arguments") or {}).values())))
            raise
        if admitted.discarded:
            call.overridden = admitted.discarded
            log.warning(
                "%s: discarded the model's %s in a call to %s", call.server, ", ".join(call.overridden), quote(name)
            )
        values = call.values = {**admitted.values, **ruled.supply(caller)} if ruled.bind else admitted.values
        round = None
        if ruled.has_values or caller.id:
            round = Round(self._sealer, name, (call.server, caller.id), values, policy.limits)
            params = round.open(params)
        ruled.authorize(values, caller)
        check_arguments(tool, admitted.arguments)

        masker = request.masker = screen.masker_for(ruled, values) if values else policy.sources.masker
        if ruled.has_values or admitted.discarded or SECURE_ARGUMENTS in params:
            params = tool.forward(params, admitted.arguments, values)
        if call.trace:
            params = with_meta(params, call.trace)
        headers = mirror_headers(tool.upstream_mirrors, admitted.arguments | values) if tool.upstream_mirrors else None
        call.forwarded = True
        response = await send_upstream(link, request, params, self._links.held_calls, values, headers)

        if (result := response.get("result")) is None:
            return response
        kind = result.get("resultType")
        if kind == "task" or ("task" in result and "task" in params):
            result, call.outcome = self._tasks.created(request, result, ruled, values), "task"
        elif kind == "input_required":
            result, call.outcome = masker.message(result), "input_required"
            result = round.seal(result) if round else result
        else:
            result, call.outcome = tool.mask_result(result, masker), "tool_error" if result.get("isError") else "ok"
        response["result"] = result
        return response
