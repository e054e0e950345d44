from tests.console.web.conftest import start_console

__all__ = ["start_console"]
