"""One server's rules: what they make of each tool, where their values come from, and what is masked."""
