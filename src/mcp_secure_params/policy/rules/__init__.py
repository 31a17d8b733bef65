"""The rules of `confine`, one to a file."""
