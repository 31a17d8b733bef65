"""`tools/list` and `tools/call`: where the policy meets the traffic."""

from mcp_secure_params.proxy.calls import CallRecord
from mcp_secure_params.proxy.downstream.request import Request
from mcp_secure_params.proxy.enforcement import verdicts_on
from mcp_secure_params.proxy.relay.admitting import view_and_link
from mcp_secure_params.proxy.relay.bridge import send_upstream
from mcp_secure_params.proxy.relay.links import Links
from mcp_secure_params.proxy.relay.tasks import Tasks
from mcp_secure_params.transport.messages import Message
from mcp_secure_params.upstream.eras import legacy_tool, with_meta


class Tools:
    """Serves the two requests about tools."""

    def __init__(self, links: Links, tasks: Tasks) -> None:
        self._links, self._tasks = links, tasks

    async def list(self, request: Request) -> Message:
        view, link = await view_and_link(request, self._links)
        masker = request.masker = view.masker
        catalogue, asked = link.catalogue, link.catalogue.tick()
        response = await send_upstream(link, request, request.params, None)
        if (page := response.get("result")) is None:
            return response
        learned = catalogue.learn(page, asked, first=not request.params.get("cursor"))
        await verdicts_on(learned, view.engine, catalogue)
        tools = view.listing(learned, catalogue)
        if not request.modern and link.opened and link.opened.modern:
            tools = [legacy_tool(tool) for tool in tools]
        # The list varies with the caller and with a capability, which caches leave out of their keys.
        hint = {"cacheScope": "private"} if request.modern or "cacheScope" in page else {}
        return {**response, "result": await request.treat(masker.listing, {**page, "tools": tools, **hint})}

    async def call(self, request: Request, call: CallRecord) -> Message:
        view, link = await view_and_link(request, self._links, call)
        decision = await view.admit(request.params, link.catalogue)
        link = await self._links.choose(request, decision.compartment)

        params = with_meta(decision.params, call.trace) if call.trace else decision.params
        request.masker, call.forwarded = decision.masker, True
        response = await send_upstream(
            link, request, params, self._links.held_calls(link), decision.used, decision.headers
        )

        if (result := response.get("result")) is None:
            decision.check_failure()
        elif decision.starts_task(result):
            response["result"], call.outcome = self._tasks.created(request, result, decision), "task"
        else:
            response["result"] = await request.treat(decision.finish, result)
            asks = result.get("resultType") == "input_required"
            call.outcome = "input_required" if asks else "tool_error" if result.get("isError") else "ok"
        return response
