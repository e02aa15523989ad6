"""All of torchkiln that runs inside an image.

Standard library and torch only, Python 3.9 and later, relative imports throughout.
"""

__version__ = "0.2.0"
