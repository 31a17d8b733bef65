"""How settings are written, whether in a file, as flags or in Python: nodes, their shapes, and `${...}`."""
