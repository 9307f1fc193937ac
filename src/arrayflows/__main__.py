"""`python -m arrayflows`: list the backends, and why any is unavailable."""

from arrayflows.backend.registry import get_backend, plugins

for name in plugins():
    try:
        backend = get_backend(name)
    except ImportError as error:
        print(f"{name}: {error}")
    else:
        print(f"{name} {backend.version}: {', '.join(backend.devices())}")
