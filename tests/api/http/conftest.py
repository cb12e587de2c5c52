import pytest


@pytest.fixture
def system(common_system):
    return common_system
