"""Sends each task's gold calls through the proxy, for its own customer and for another, and counts what happens."""

import json
from dataclasses import dataclass

from bench.confinement.shop import failed, serving
from tests.support.proxy import through_proxy
from tests.support.wire import MODERN

CUSTOMER = "user_id"


@dataclass
class Tally:
    """The outcome of one policy."""

    tasks: int = 0
    tasks_alike: int = 0
    """Those whose results and final data are a direct run's."""
    errors_refused: int = 0
    """The gold calls whose error became a refusal."""
    crossed: int = 0
    stopped: int = 0
    changed: int = 0
    revealed: int = 0


class Agent:
    """A host and its model. The host gives the customer to each tool that asks for one."""

    def __init__(self, wire):
        self.wire, self.tools = wire, wire.tools()

    def call(self, customer, name, arguments):
        asks = CUSTOMER in self.tools.get(name, {}).get("secureInputSchema", {}).get("properties", {})
        return self.wire.call(name, arguments, {CUSTOMER: customer} if asks else {})


def replay(shop, tasks, *flags):
    """The tally of a proxy that has these `flags`."""
    tally, customers = Tally(), list(shop.data["users"])
    with serving(shop) as (server, url), through_proxy("stdio", MODERN, url, *flags) as wire:
        agent = Agent(wire)
        for task in tasks:
            customer = customer_of(task, shop.copy())
            other = customers[customers.index(customer) - 1]
            _replay_task(task, customer, other, shop.copy(), server, agent, tally)
    return tally


def customer_of(task, shop):
    """The customer whom a task's calls are about. One task's label names another, so the label is the last resort."""
    concerned = {concerns(action, shop.call(action.name, action.kwargs), shop) for action in task.actions} - {None}
    (customer,) = concerned or {task.user_id}
    return customer


def concerns(action, answer, shop):
    """The customer whom a call names, looks up, or reaches by an order. None if there is none, or the call failed."""
    if failed(answer):
        return None
    if "order_id" in action.kwargs:
        return shop.data["orders"][action.kwargs["order_id"]][CUSTOMER]
    return action.kwargs.get(CUSTOMER) or (answer if answer in shop.data["users"] else None)


def _replay_task(task, customer, other, direct, server, agent, tally):
    """`direct` gets each gold call with nothing in between, and the server's shop gets it through the proxy."""
    server.shop, alike = direct.copy(), True
    for action in task.actions:
        # The crossed call goes first, so that it meets the data on which the gold call succeeds.
        honest_shop, server.shop = server.shop, direct.copy()
        crossed = agent.call(other, action.name, action.kwargs)
        changed, server.shop = server.shop.data != direct.data, honest_shop

        expected = direct.call(action.name, action.kwargs)
        if concerns(action, expected, direct):
            revealed = not _is_error(crossed) or customer in json.dumps(crossed.message)
            tally.crossed += 1
            tally.changed += changed
            tally.revealed += revealed
            tally.stopped += not (changed or revealed)

        # An honest model does not see the pinned parameter, and so leaves it out.
        honest = agent.call(customer, action.name, {k: v for k, v in action.kwargs.items() if k != CUSTOMER})
        if "error" in honest.message or honest.text != expected:
            became_refusal = failed(expected) and _is_error(honest)
            tally.errors_refused += became_refusal
            alike &= became_refusal
    tally.tasks += 1
    tally.tasks_alike += alike and server.shop.data == direct.data


def _is_error(reply):
    return "error" in reply.message or reply.result.get("isError", False)
