"""One pytest run of the suite: its backend, its fixtures and its closing table."""

import os
from collections.abc import Iterator
from typing import Any

import pytest

import arrayflows as af
from arrayflows_conformance.target import DTYPES, Target

ENVIRONMENT = {
    # The tolerances are those of float32, which a GPU's matrix products fall below.
    "JAX_DEFAULT_MATMUL_PRECISION": "highest",
    "NVIDIA_TF32_OVERRIDE": "0",  # torch's convolutions would use it
    # Or the first of several workers would take most of the GPU's memory.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}


class Run:
    """A pytest plugin for one backend and device."""

    def __init__(self, backend: str | None, device: str | None) -> None:
        os.environ.update({**ENVIRONMENT, **os.environ, "JAX_ENABLE_X64": "1"})
        try:
            self.place = Target(af.get_backend(backend), device)
        except (ImportError, ValueError) as error:
            raise pytest.UsageError(str(error)) from error
        self.largest: dict[str, dict[str, tuple[float, str]]] = {}

    @pytest.fixture(params=DTYPES)
    def target(self, request: pytest.FixtureRequest) -> Iterator[Target]:
        """The backend under test, in each floating type."""
        backend, dtype = self.place.backend, request.param
        if dtype == "float64" and not backend.has_float64():
            pytest.skip(f"{backend.name} has no float64")
        target = Target(backend, self.place.device, dtype)
        yield target
        # Reports carry their properties from xdist's workers to the table.
        subject = request.node.callspec.params.get("name", request.node.originalname)
        request.node.user_properties.append(("errors", (dtype, subject, target.errors)))

    @pytest.fixture
    def reference(self) -> Target:
        """Where expected values come from."""
        return Target(af.get_backend("numpy"), "cpu", "float64")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        properties: dict[str, Any] = dict(report.user_properties)
        dtype, subject, errors = properties.get("errors", ("", "", {}))
        for check, error in errors.items():
            row, found = self.largest.setdefault(check, {}), (error, subject)
            row[dtype] = max(row.get(dtype, found), found)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        backend, device = self.place.backend, self.place.device
        terminalreporter.section(
            f"largest errors of {backend.name} {backend.version} on {device}"
        )
        table = [["check", *DTYPES]]
        for check, row in sorted(self.largest.items()):
            cells = {dtype: f"{error:.0e} {of}" for dtype, (error, of) in row.items()}
            table.append([check, *[cells.get(dtype, "-") for dtype in DTYPES]])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for line in table:
            terminalreporter.line("  ".join(map(str.ljust, line, widths)).rstrip())
