"""The devices and processes that share one fit."""

from typing import Protocol


class Group(Protocol):
    """The devices and processes that share one fit."""
