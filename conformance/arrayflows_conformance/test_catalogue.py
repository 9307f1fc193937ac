"""Every check of every entry in the catalogue."""

from pathlib import Path

import pytest

import arrayflows as af
from arrayflows.structure import flatten
from arrayflows_conformance import bijections, distributions
from arrayflows_conformance.catalogue import BIJECTIONS, DISTRIBUTIONS
from arrayflows_conformance.inputs import contexts, points
from arrayflows_conformance.target import Target

INTERFACES = {af.Bijection, af.ScalarBijection, af.Distribution}
ENTRIES = BIJECTIONS | DISTRIBUTIONS


def whole(target: Target) -> bool:
    """Each way to call costs a compilation, so all are tried in one type only."""
    return target.dtype == "float32"


def test_every_public_class_is_in_the_catalogue() -> None:
    listed = {type(entry.build()) for entry in ENTRIES.values()} | INTERFACES
    missing = [
        name
        for name, cls in vars(af).items()
        if isinstance(cls, type)
        and issubclass(cls, af.Bijection | af.Distribution)
        and cls not in listed
    ]
    assert not missing, f"Add {missing} to arrayflows_conformance/catalogue.py."


@pytest.mark.parametrize("name", BIJECTIONS)
def test_bijection(name: str, target: Target, reference: Target) -> None:
    bijection, shape = BIJECTIONS[name].build(), BIJECTIONS[name].shape
    inputs = [points(shape, bijection.domain), *contexts(bijection.context_size)]
    bijections.check(bijection, inputs, target, reference, whole(target))


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_distribution(name: str, target: Target, reference: Target) -> None:
    distributions.check(DISTRIBUTIONS[name].build(), target, reference, whole(target))


def test_files_keep_every_entry(target: Target, tmp_path: Path) -> None:
    for name, entry in ENTRIES.items():
        module, path = target.place(entry.build()), tmp_path / name
        leaves, structure = flatten(module)
        if not structure.opaque:
            af.save(module, path)
            loaded = af.load(path, backend=target.backend, device=target.device)
            assert flatten(loaded).structure == structure
            arrays = target.fetch(flatten(loaded).leaves)
            target.expect("saved and loaded", arrays, target.fetch(leaves))
