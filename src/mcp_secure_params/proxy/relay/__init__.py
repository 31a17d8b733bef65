"""Takes each request from `downstream` through the rules to `upstream`, and its answer back."""
