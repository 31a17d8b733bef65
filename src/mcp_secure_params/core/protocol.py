"""The extension's words on the wire, and how it is negotiated."""

from collections.abc import Mapping
from typing import Any

Json = dict[str, Any]

EXTENSION = "io.modelcontextprotocol/secure-params"
# Google's MCP Toolbox ships the same two fields under its own identifier.
TOOLBOX_EXTENSION = "com.google.cloud/toolbox.v1"
IDENTIFIERS = (EXTENSION, TOOLBOX_EXTENSION)

TASKS = "io.modelcontextprotocol/tasks"

SECURE_SCHEMA = "secureInputSchema"
SECURE_ARGUMENTS = "secureArguments"


def declares_extension(capabilities: Mapping[str, Any] | None) -> bool:
    """Whether a peer's capabilities name the extension, under either identifier."""
    extensions = capabilities.get("extensions") if capabilities else None
    return isinstance(extensions, dict) and (EXTENSION in extensions or TOOLBOX_EXTENSION in extensions)


def with_extensions(capabilities: Mapping[str, Any], *identifiers: str) -> Json:
    """A copy of `capabilities` that also declares `identifiers`."""
    declared = capabilities.get("extensions")
    added: Json = {identifier: {} for identifier in identifiers}
    return {**capabilities, "extensions": added | declared if isinstance(declared, dict) else added}


def without(mapping: Mapping[str, Any], *keys: str) -> Json:
    return {key: value for key, value in mapping.items() if key not in keys}


def object_at(mapping: Mapping[str, Any], key: str) -> Json:
    """The object under `key`, or an empty one if a peer put something else there."""
    found = mapping.get(key)
    return found if isinstance(found, dict) else {}
