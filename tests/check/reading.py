"""What the checker's tests share."""

import sys
from pathlib import Path

from mcp_secure_params.check.report import Status

ARGUMENTS = {"sql": "select 1"}
VALUES = {"tenant_id": "acme", "token": "hunter2-secret", "shard": 4096}


def script(name, *arguments):
    """The command of a peer beside this file that needs only the standard library."""
    return (sys.executable, "-S", str(Path(__file__).with_name(f"{name}.py")), *arguments)


def having(report, *statuses):
    """The names of the checks whose worse era has one of `statuses`."""
    return {check.name for check in report.checks if report.worst(check).status in statuses}


def faults(report):
    """The note of each failure and warning, by the check's name."""
    return {
        check.name: report.worst(check).note for check in report.checks if report.worst(check).status > Status.SUCCESS
    }
