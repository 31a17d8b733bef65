"""Reads what users write: the proxy's file, policies, profiles, and the entries of hosts' files."""
