from tests.support.agent_fixtures import server  # noqa: F401
