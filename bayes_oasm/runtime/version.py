"""The release. It rises whenever a seed's results change."""

__version__ = "0.5.0"
