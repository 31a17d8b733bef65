"""The conformance checker. It takes no expectation from `core` or the SDK, or it would share their mistakes."""
