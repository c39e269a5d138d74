import pytest


@pytest.fixture
def build(local_ray):
    """Builds algorithms in the module's Ray, and stops them after the test."""
    built = []

    def build(config, iterations=0):
        built.append(config.build_algo())
        for _ in range(iterations):
            built[-1].train()
        return built[-1]

    yield build
    for algorithm in built:
        algorithm.stop()
