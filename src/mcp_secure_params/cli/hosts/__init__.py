"""The files in which hosts list their servers: those of Claude Desktop, Claude Code, Cursor, VS Code and Gemini CLI."""

from mcp_secure_params.cli.hosts.file import Entry, HostFile, file_named_by, value_of
from mcp_secure_params.cli.hosts.launch import target_of, url_key

__all__ = ["Entry", "HostFile", "file_named_by", "target_of", "url_key", "value_of"]
