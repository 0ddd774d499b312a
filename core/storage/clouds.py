"""The former name of `providers`."""

from .providers import CONNECTIONS, EXTRAS

__all__ = ["CONNECTIONS", "EXTRAS"]
