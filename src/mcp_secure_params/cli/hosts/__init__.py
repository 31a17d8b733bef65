"""The files in which hosts list their servers."""

from mcp_secure_params.cli.hosts.file import Entry, HostFile, file_named_by, value_of
from mcp_secure_params.cli.hosts.launch import command_of, target_of, url_key

__all__ = ["Entry", "HostFile", "command_of", "file_named_by", "target_of", "url_key", "value_of"]
