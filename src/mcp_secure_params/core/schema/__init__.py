"""What the rules need to know about JSON Schema. Schemas are plain dicts, and nothing here changes one."""

from mcp_secure_params.core.schema.document import Schema
from mcp_secure_params.core.schema.merging import merge
from mcp_secure_params.core.schema.names import admits_extras, declared_names
from mcp_secure_params.core.schema.secret import Secrets
from mcp_secure_params.core.schema.splitting import split
from mcp_secure_params.core.schema.text import from_text
from mcp_secure_params.core.schema.validation import Fault, Validator

__all__ = ["Fault", "Schema", "Secrets", "Validator", "admits_extras", "declared_names", "from_text", "merge", "split"]
