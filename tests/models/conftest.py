from tests.support.agent_fixtures import api, client, server  # noqa: F401
