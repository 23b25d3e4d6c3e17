import pytest


@pytest.fixture
def build(scenario):
    """Later overrides of a key replace earlier ones."""
    return lambda text: scenario(*{each.partition("=")[0]: each for each in text.split()}.values())
