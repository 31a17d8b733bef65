"""The decision on a request that is not about tools: resources, prompts, completions, and whatever else passes."""

from functools import partial

from mcp_secure_params.core.admission import check_size, tool_name
from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.names import ProtocolKeys, quote
from mcp_secure_params.core.protocol import SECURE_ARGUMENTS, Json, object_at, without
from mcp_secure_params.core.rounds import Round
from mcp_secure_params.policy import prompts
from mcp_secure_params.policy.catalogue import Catalogue
from mcp_secure_params.policy.context import OwnRequest
from mcp_secure_params.policy.decision import Decision
from mcp_secure_params.policy.operation import Operation
from mcp_secure_params.policy.resources import ResourceBounds, variables_of
from mcp_secure_params.policy.sources import RequestValues, with_their_parts
from mcp_secure_params.policy.templates import names_in
from mcp_secure_params.policy.view import View

_KEYS = ProtocolKeys(["uri", "name", "ref", "type", "argument", "context", "arguments", SECURE_ARGUMENTS])
# The requests in which a server may ask for input, each with the param that names its subject.
_MAY_ASK = {"prompts/get": "name", "resources/read": "uri"}
_TEMPLATE_LIST = "resources/templates/list"
_RESOURCE_LISTS = ("resources/list", _TEMPLATE_LIST)


async def admit_side_request(view: View, method: str, params: Json, catalogue: Catalogue) -> Decision:
    """The decision on any request but `tools/list` and `tools/call`. Raises a refusal."""
    engine, policy = view.engine, view.engine.policy
    if policy.prompts and method.startswith("prompts/"):
        return await _prompt(view, method, params, catalogue)
    if method == "completion/complete":
        decision = await _completion(view, params, catalogue)
    elif policy.resources and method.startswith("resources/"):
        _KEYS.check(params)
        bounds, decision = await resource_bounds(view, params)
        if method not in _RESOURCE_LISTS:
            bounds.check(params.get("uri"))
        decision.narrow = partial(_privately, bounds)
    else:
        decision = Decision(params, view.masker, view.compartment)
    if engine.setting.sealer and method in _MAY_ASK and (view.context.caller.id or decision.used):
        subject = [engine.setting.server, view.context.caller.id, params.get(_MAY_ASK[method])]
        decision.round = Round(engine.setting.sealer, method, subject, decision.used, engine.limits)
        decision.params = decision.round.open(decision.params)
    return decision


async def resource_bounds(view: View, params: Json) -> tuple[ResourceBounds, Decision]:
    """The resources that are open to a request, and a decision that passes its `params` on without any value."""
    engine, context = view.engine, view.context
    used = with_their_parts(names_in(engine.policy.resources), engine.sources)
    from_host = [name for name in used if engine.sources[name].from_host]
    sent = await context.bindings.read(from_host) if context.bindings else object_at(params, SECURE_ARGUMENTS)
    given = {name: sent[name] for name in from_host if name in sent}
    check_size(given, engine.limits)
    request = RequestValues(engine.sources, context, engine.files, given)
    bounds = ResourceBounds(engine.policy.resources, request)
    masker = engine.masker_for(request)
    return bounds, Decision(without(params, SECURE_ARGUMENTS), masker, view.compartment_with(given), used=dict(request))


async def listed_prompts(view: View) -> dict[str, Json]:
    """The server's prompts, by name."""
    return prompts.named(await _listed(view, "prompts/list", "prompts"))


async def _listed(view: View, method: str, key: str) -> list[Json]:
    """What all the pages of a list have under `key`. It is asked for each time, since a person's choice is rare."""
    assert view.context.send
    found: list[Json] = []
    params: Json = {}
    for _ in range(view.engine.limits.tools):
        page = await view.context.send(OwnRequest(method, params, None, view.masker, view.compartment)) or {}
        if isinstance(items := page.get(key), list):
            found += [each for each in items if isinstance(each, dict)]
        if page.get("nextCursor") in (None, params.get("cursor")) or len(found) > view.engine.limits.tools:
            break
        params = {"cursor": page["nextCursor"]}
    return found


async def _prompt(view: View, method: str, params: Json, catalogue: Catalogue) -> Decision:
    if method == "prompts/get":
        return await view.decide(await _find_prompt(view, tool_name(params), catalogue), params)

    def narrow(page: Json) -> Json:
        listed = prompts.named(page.get("prompts")).values()
        compiled = ((each, prompts.compile_prompt(view.engine, each, catalogue.tools)) for each in listed)
        shown = (prompts.shown(each, operation, view.context.capable) for each, operation in compiled if operation)
        return _private({**page, "prompts": list(filter(None, shown))})

    await _know_tools(catalogue)
    return Decision(params, view.masker, view.compartment, narrow=narrow)


async def _find_prompt(view: View, name: str, catalogue: Catalogue) -> Operation:
    await _know_tools(catalogue)
    prompt = (await listed_prompts(view)).get(name)
    if prompt is None or (operation := prompts.compile_prompt(view.engine, prompt, catalogue.tools)) is None:
        raise Refusal(Reason.OUT_OF_BOUNDS, f"Unknown prompt: {quote(name)}")
    return operation


async def _know_tools(catalogue: Catalogue) -> None:
    if not catalogue.is_current:  # a prompt's rule may look something up with a tool
        await catalogue.refresh()


async def _completion(view: View, params: Json, catalogue: Catalogue) -> Decision:
    """The decision on a completion, which could list other tenants, or another tenant's ids."""
    policy, ref = view.engine.policy, object_at(params, "ref")
    for part in (params, ref, object_at(params, "argument"), object_at(params, "context")):
        _KEYS.check(part)
    name = str(object_at(params, "argument").get("name"))
    chosen = object_at(object_at(params, "context"), "arguments")
    if ref.get("type") == "ref/resource" and policy.resources:
        return await _resource_completion(view, params, str(ref.get("uri")), name, chosen)
    if ref.get("type") == "ref/prompt" and policy.prompts:
        operation = await _find_prompt(view, str(ref.get("name")), catalogue)
        return await _prompt_completion(view, params, operation, name, chosen)
    may_evade_rules = (policy.resources or policy.prompts) and ref.get("type") not in ("ref/resource", "ref/prompt")
    if may_evade_rules or "completions" not in view.engine.doors.allowed:
        raise _no_completions()
    return Decision(params, view.masker, view.compartment)


async def _resource_completion(view: View, params: Json, template: str, name: str, chosen: Json) -> Decision:
    """Keeps the suggestions for `name` that lead to an open resource, beside the `chosen` variables."""
    bounds, decision = await resource_bounds(view, params)
    # A server may go by the name alone, and in a template of the client's making every suggestion could look open.
    templates = [each.get("uriTemplate") for each in await _listed(view, _TEMPLATE_LIST, "resourceTemplates")]
    if template not in templates or not bounds.may_admit(template) or name not in variables_of(template):
        raise _no_completions()

    def narrow(result: Json) -> Json:
        values = [each for each in _suggested(result) if bounds.completes(template, {**chosen, name: each})]
        return {**result, "completion": {"values": values}}  # without `total`, which counts the others too

    decision.narrow = narrow
    return decision


async def _prompt_completion(view: View, params: Json, prompt: Operation, name: str, chosen: Json) -> Decision:
    """Only an argument without a rule is completed, and the `chosen` ones are judged as in a request for the prompt."""
    if name not in prompt.tool.public_names or name in prompt.rules.confine:
        raise _no_completions()
    asked = await view.decide(prompt, {"arguments": chosen, SECURE_ARGUMENTS: params.get(SECURE_ARGUMENTS)})
    sent = {**without(params, SECURE_ARGUMENTS), "context": {"arguments": asked.params["arguments"]}}
    return Decision(sent, asked.masker, asked.compartment)


def _no_completions() -> Refusal:
    return Refusal(Reason.OUT_OF_BOUNDS, "There are no completions for this")


def _suggested(result: Json) -> list[str]:
    values = object_at(result, "completion").get("values")
    return [each for each in values if isinstance(each, str)] if isinstance(values, list) else []


def _privately(bounds: ResourceBounds, result: Json) -> Json:
    return _private(bounds.filtered(result))


def _private(result: Json) -> Json:
    """`result` is one caller's, so no cache may serve it to another."""
    return {**result, "cacheScope": "private"} if "cacheScope" in result else result
