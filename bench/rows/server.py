"""What a secure call costs a server, beside the same tool on the plain framework. Every call has new values."""

from bench.calls import MANY, SECRET, Calls
from bench.stage import PORT, script
from bench.turns import LIBRARY_TARGET, Comparison, race

TOOLS = {"tenant": ("a tenant", {}), "secret": ("a tenant and a secret", {"token": SECRET})}


def compare(stage, plan, framework, ours, theirs):
    def connect(transport, kind):
        command = script("sdk_server.py", framework, kind)
        return stage.stdio(command, Calls()) if transport == "stdio" else stage.http([*command, PORT], Calls(), 1)

    for transport in ("stdio", "HTTP"):
        drivers = {ours: connect(transport, "secure"), theirs: connect(transport, "plain")}
        for tool, (label, values) in TOOLS.items():
            for driver, channel in zip(drivers.values(), ("secureArguments", "arguments"), strict=True):
                driver.calls = Calls(channel=channel, tenants=MANY, tool=tool, values=values)
            series = race(drivers, plan.in_short_turns())
            yield Comparison(f"{ours}, {transport}, {label}", "cpu_us", *series, at_most=LIBRARY_TARGET)


def server(stage, plan):
    """SecureServer beside the plain SDK, and SecureFastMCP beside FastMCP"""
    yield from compare(stage, plan, "sdk", "`SecureServer`", "`MCPServer`")
    yield from compare(stage, plan, "fastmcp", "`SecureFastMCP`", "`FastMCP`")
