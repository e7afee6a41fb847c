import pytest

from tests.gpu.device import DeviceYard


@pytest.fixture
def yard(tmp_path):
    return DeviceYard(tmp_path)
