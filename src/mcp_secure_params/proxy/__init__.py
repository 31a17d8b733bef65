"""The proxy: it applies the rules between clients and servers that need know nothing of them."""
