"""Prints the file's JSON Schema: `python -m mcp_secure_params.config > docs/config.schema.json`."""

import json

from mcp_secure_params.config.loader import file_schema

print(json.dumps(file_schema(), indent=2))
