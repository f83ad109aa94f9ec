"""The release, which a checkout knows even if it is not installed."""

__version__ = "0.2.0"
