"""Fuzz targets. Each takes bytes and raises if the product misbehaves; only `__main__` needs atheris."""
