"""The side that faces servers."""
