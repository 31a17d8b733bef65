"""The servers of fleet.py for `mcp-secure-params serve`, which imports them."""

from tests.server.fleet import build, trace_everything

trace_everything()
server = build("sdk")
discarding = build("sdk", on_collision="discard")
