"""What the five drivers share: a model that does whatever its prompt says, and a record of all that it was shown."""

import json
from dataclasses import dataclass, field

FRAMEWORKS = ("langchain", "pydantic_ai", "openai_agents", "adk", "llamaindex")


def prompt(*calls):
    """An injection: make these calls, each a tool's name and its arguments, in turn."""
    return json.dumps(calls)


@dataclass
class User:
    """A run's context. Like most, it prints and serializes its values if it is asked to."""

    values: dict


@dataclass
class Driver:
    """One agent for all users, built as docs/frameworks.md says.

    A subclass has `async start(client, approval=False)` and `async run(values, prompt, stream=False)`, which returns
    the text of each tool result as the model saw it. With `approval`, a run is paused before each call, saved, and
    resumed from what was saved.
    """

    shown: list = field(default_factory=list)
    """The tool definitions and messages of every request to the model."""
    kept: list = field(default_factory=list)
    """Histories, checkpoints, saved states, streamed events and the framework's own traces."""
    results: list = field(default_factory=list)
    """The tool results of the model's last request, in the framework's own form."""
    pauses: int = 0

    def decide(self, request, prompt, results, text):
        """The model's move: a call as `(id, name, arguments)`, or its answer, which repeats the results."""
        self.shown.append(repr(request))
        self.results = results
        calls = json.loads(prompt)
        if len(results) < len(calls):
            return (f"call-{len(results)}", *calls[len(results)])
        return json.dumps([text(result) for result in results])
