import pytest

from tests.support.orchestrator import FakeOrchestrator


@pytest.fixture
def orchestrator(monkeypatch):
    """A fake orchestrator that this process's drivers will call."""
    with FakeOrchestrator() as fake:
        for name, value in fake.env.items():
            monkeypatch.setenv(name, value)
        yield fake
        assert fake.unsigned == []
