"""The rules, written once for the server, the client and the proxy. No I/O happens here."""
