"""JSON-RPC messages over stdio and HTTP, as client and as server. It knows no rule."""
