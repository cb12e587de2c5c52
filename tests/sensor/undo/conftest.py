import pytest

from tests.sensor.undo.keeping import Session


@pytest.fixture
def session(tmp_path):
    session = Session(tmp_path.resolve())
    yield session
    session.keeper.close()
