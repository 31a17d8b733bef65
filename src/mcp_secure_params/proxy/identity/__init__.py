"""Who a caller is, from a verified token."""
