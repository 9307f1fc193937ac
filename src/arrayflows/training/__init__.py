"""Fitting a flow to data."""

__all__: list[str] = []
