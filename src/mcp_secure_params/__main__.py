import sys

from mcp_secure_params.cli import main

sys.exit(main())
