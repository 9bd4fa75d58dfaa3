from tests.research.conftest import market, traded  # noqa: F401
