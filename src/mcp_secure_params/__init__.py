"""Secure Parameters (SEP-3221) for MCP."""
