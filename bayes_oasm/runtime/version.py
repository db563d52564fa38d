"""The release. It rises whenever a seed's results change."""

__version__ = "0.2.0"
