"""Keeping a fit in a file, so that the same call can resume it."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from arrayflows.backend import is_array
from arrayflows.backend.group import Group
from arrayflows.backend.transfer import to_host
from arrayflows.io import load, save
from arrayflows.placement import home_of
from arrayflows.training.data import Data
from arrayflows.training.history import History, Run
from arrayflows.training.step import State
from arrayflows.tree import (
    PLAIN,
    Module,
    children,
    map_arrays,
    stored,
    substitute,
    walk,
)

M = TypeVar("M", bound=Module)

# Writing takes at most this share of a fit's time.
WRITING_SHARE = 0.02
# A first epoch that lasts longer than this many seconds is saved before it ends.
FIRST_WRITE = 60.0


class Checkpoint(Module):
    """A `Run` as a file holds it, with digests of what the fit began from.

    Attributes:
        changes: The parts of the flow that were set from the data before training.
    """

    origin: dict[str, str]
    state: dict[str, np.ndarray]
    history: dict[str, Any]
    best: np.ndarray
    lowest: float
    pending: int
    changes: dict[str, Any] = field(default_factory=dict)


def digest(items: Iterable[Any]) -> str:
    """Sum up arrays and plain values in 64 characters, alike in every process."""
    hasher = hashlib.sha256()
    for item in items:
        data = to_host(item).tobytes() if is_array(item) else repr(item).encode()
        hasher.update(data)
    return hasher.hexdigest()


def flow_digest(flow: Module) -> str:
    """Tell a flow from any other. Its functions are known only by name."""

    def described(node: Any) -> Any:
        static = isinstance(node, (*PLAIN, tuple)) and children(node) is None
        if static or is_array(node):
            return node
        return getattr(node, "__qualname__", type(node).__qualname__)

    return digest(item for path, node in walk(flow) for item in (path, described(node)))


def origin_of(
    flow: Module, settings: list[Any], seed: int, data: list[Data | None], group: Group
) -> dict[str, str]:
    """Digests of what a fit begins from. Each process has its own seed and data."""
    prints = [part.fingerprint() for part in data if part]
    return {
        "flow or initial weights": flow_digest(flow),
        "settings": digest([*settings, group.gather(digest([seed]))]),
        "data": digest([group.gather(digest(prints))]),
    }


def require_alike(group: Group, values: Iterable[Any], problem: str) -> None:
    """Raise ValueError in every process unless all hold the same values."""
    if len(set(group.gather(digest(values)).tolist())) > 1:
        raise ValueError(problem)


class Keeper:
    """Reads and writes a fit's checkpoint. Every process reads; the first writes."""

    def __init__(
        self, path: str | os.PathLike[str], origin: dict[str, str], group: Group
    ) -> None:
        self._path, self._origin, self._group = Path(path), origin, group
        self._due, self._written = time.monotonic() + FIRST_WRITE, False
        with group.together():
            self._saved = saved = self._read() if self._path.exists() else None
            if not group.rank and not self._path.parent.is_dir():
                raise FileNotFoundError(
                    f"checkpoint must be in a directory that exists, not {self._path}."
                )
        require_alike(
            group,
            [saved and (saved.history["steps"], saved.pending)],
            f"The processes see different files at checkpoint={str(self._path)!r}. "
            "Put it on a file system that they share.",
        )

    def _read(self) -> Checkpoint:
        saved = load(self._path, backend="numpy")
        advice = "Delete it, or choose another path."
        if not isinstance(saved, Checkpoint):
            raise ValueError(
                f"{self._path} holds a {type(saved).__name__}, not a checkpoint. "
                f"{advice}"
            )
        for name, value in self._origin.items():
            if saved.origin.get(name) != value:
                raise ValueError(
                    f"The checkpoint {self._path} is from a fit with different "
                    f"{name}. {advice}"
                )
        return saved

    def start(self, flow: M, prepare: Callable[[M], M]) -> M:
        """`prepare(flow)`, as it was when the fit began: the rows may be reshuffled."""
        self._place = partial(self._group.backend.asarray, device=home_of(flow).device)
        if self._saved:
            self._changes = stored(self._saved)["changes"]  # with their wrappers
            return substitute(flow, map_arrays(self._changes, self._place).get)
        start = prepare(flow)
        self._changes = dict(_changes(flow, start))
        return start

    def resume(self) -> Run | None:
        """Hand over the run in the file, if there is a file."""
        saved, self._saved = self._saved, None
        if not saved:
            return None
        best, *arrays = [
            self._group.share(self._place(x))
            for x in (saved.best, *saved.state.values())
        ]
        history = History(**saved.history)
        return Run(State(*arrays), history, best, saved.lowest, saved.pending)

    def offer(self, run: Run) -> None:
        """Write if the first epoch has just ended, or enough time has passed."""
        if time.monotonic() > self._due or not (self._written or run.pending):
            self.write(run)

    def write(self, run: Run) -> None:
        """Replace the file, atomically."""
        if self._group.rank:
            return
        best, *arrays = [
            to_host(self._group.local(x)) for x in (run.best, *run.state.arrays)
        ]
        began = time.monotonic()  # the wait for the device was not spent on writing
        state = dict(zip(State._fields, arrays, strict=False))
        fields = state, run.history._asdict(), best, run.lowest, run.pending
        save(Checkpoint(self._origin, *fields, self._changes), self._path)
        self._due = began + (time.monotonic() - began) / WRITING_SHARE
        self._written = bool(run.history.train)


def _changes(old: Any, new: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The smallest parts of `new` that make it of `old`, by their dotted paths."""
    before, after = children(old), children(new)
    if before and after and (type(old), [*before]) == (type(new), [*after]):
        for key, part in after.items():
            yield from _changes(
                before[key], part, f"{path}.{key}" if path else str(key)
            )
    elif new is not old:
        yield path, new
