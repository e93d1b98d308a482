import pytest

from benches import networks

resnet = pytest.fixture(networks.resnet.__wrapped__, scope="session")
distilbert = pytest.fixture(networks.distilbert.__wrapped__, scope="session")
tokenizer = pytest.fixture(networks.tokenizer.__wrapped__, scope="session")


@pytest.fixture
def cat():
    return networks.photograph()
