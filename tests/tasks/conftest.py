import pytest


@pytest.fixture
def hub(yard, tmp_path_factory):
    """Lets the tasks find their default models."""
    from tests.tasks.hub import environment

    yard.env |= environment(tmp_path_factory.getbasetemp() / "small_models")
