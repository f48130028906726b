import pytest

from .harness import CACHE, Engine


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    engine = Engine(tmp_path_factory.mktemp("engine"))
    assert engine.ferry.exists(), "run `cargo build --release` first"
    assert engine.libraries.exists(), "run `scripts/setup engine` first"
    return engine


@pytest.fixture(scope="session")
def real_model():
    path = CACHE / "models/SmolLM2-135M-Instruct.gguf"
    assert path.exists(), "run `scripts/setup model` first"
    return path
