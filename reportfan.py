"""The entry point of the `reportfan` command and of `python -m reportfan`."""

import gc
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

PACKAGES = frozenset(
    {"config", "console", "core", "delivery", "ledger", "migrations", "operations", "reports", "scheduler", "templates"}
)

# Millions of rows are allocated and freed, and hardly any of them form a reference cycle.
_GC_ALLOCATION_THRESHOLD = 50_000
# A thread that waited on the database must get the GIL back quickly, or the database sits idle.
_THREAD_SWITCH_INTERVAL_SECONDS = 0.0005


class _PackageFinder:
    """Finds reportfan's packages beside this file, and leaves every other import to `sys.path`."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(Path(__file__).parent)]) if name in PACKAGES else None


def prioritize_installed_packages() -> None:
    """Make reportfan's packages win over a user's own `reports` or `config` on `sys.path`."""
    sys.meta_path.insert(0, _PackageFinder)


def tune_garbage_collector() -> None:
    """Exempt the imported modules from collection, and collect less often. Call it after the imports."""
    gc.freeze()
    gc.set_threshold(_GC_ALLOCATION_THRESHOLD)


def main() -> None:
    prioritize_installed_packages()
    # Garbage collection during imports, and again at exit, would take a third of a short command's time.
    gc.disable()
    from console import cli

    cli.load_app(sys.argv[1:])
    tune_garbage_collector()
    gc.enable()
    sys.setswitchinterval(_THREAD_SWITCH_INTERVAL_SECONDS)
    try:
        cli.run_cli()
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
