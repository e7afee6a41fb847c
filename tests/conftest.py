import pytest

from tests.harness import Yard


@pytest.fixture
def yard(tmp_path):
    return Yard(tmp_path)
