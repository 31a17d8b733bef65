"""A row is a function of a Stage and a Plan that yields Comparisons. Its docstring is its line in `--help`."""
