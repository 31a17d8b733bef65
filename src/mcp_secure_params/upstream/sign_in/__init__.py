"""A user's sign-in to a server: the OAuth tokens that `login` keeps, and their use.

`file.py` keeps them, `issuer.py` asks their issuer to renew or revoke them, `keeper.py` decides when, and
`connection.py` sends and masks them. A sign-in is one person's own, so it serves only that person's commands and stdio
proxies, and never a listener, whose callers may be anyone.
"""
