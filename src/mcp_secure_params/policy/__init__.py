"""The policy engine: what a server's rules make of each list, call and result."""
