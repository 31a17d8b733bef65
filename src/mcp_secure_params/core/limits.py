"""The sizes past which work is refused."""

from dataclasses import dataclass

MIB = 1024 * 1024


@dataclass(frozen=True, slots=True)
class Limits:
    """Each default is far above ordinary use, and low enough that one caller cannot exhaust the process."""

    request_bytes: int = 16 * MIB  # room for an attached file
    reply_bytes: int = 64 * MIB  # room for images and query results
    buffered_bytes: int = 512 * MIB  # half of a container of 1 GiB; one caller gets at most half
    secure_arguments_bytes: int = 1 * MIB  # every value is validated, and searched for in replies
    nesting: int = 128  # well below the depth at which parsers overflow
    tools: int = 10_000  # also ends a list whose pages never do
    input_rounds: int = 16  # ends a server that asks forever
    lookups: int = 100  # each id in a list costs the server a call
    lookup_seconds: float = 30  # a lookup only reads one object
    call_seconds: float = 600  # frees what a silent server would hold
    state_seconds: float = 3600  # a person may take a while to answer an input request
    task_seconds: float = 7 * 24 * 3600  # a task's id must outlive the task
    sessions: int = 10_000  # legacy sessions cost a little memory each
    sessions_per_caller: int = 64
    session_idle_seconds: float = 1800  # many clients never close their session
    processes: int = 32  # children started for single compartments cost tens of megabytes each
    tenant_links: int = 1024  # where the URL or headers vary, each tenant has its own sockets and list of tools
    in_flight: int = 4096  # each holds a socket on either side
    in_flight_per_caller: int = 256  # keeps one tenant from starving the rest


DEFAULT_LIMITS = Limits()
