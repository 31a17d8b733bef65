"""What is recorded of each call. Each is imported only when it is on."""
