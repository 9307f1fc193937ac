"""The checks that every backend, bijection and distribution must pass.

Run them on a backend with `pytest --pyargs arrayflows_conformance --backend NAME`,
and on a bijection of your own with `check_bijection`.
"""

from arrayflows_conformance.bijections import check_bijection

__all__ = ["check_bijection"]
