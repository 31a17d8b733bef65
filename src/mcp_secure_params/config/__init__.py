"""The proxy's configuration file."""

from mcp_secure_params.config.loader import file_schema, load_settings

__all__ = ["file_schema", "load_settings"]
