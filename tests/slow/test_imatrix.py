"""llama-imatrix reads each matrix product's operands through the scheduler's eval callback."""

import pytest

from ..engine.harness import Side, flags
from .support import sanitized


def imatrix(engine, tools, model, output, options):
    arguments = flags(
        model=model,
        file=engine.source / "CONTRIBUTING.md",
        output_file=output,
        ctx_size=128,
        batch_size=128,
        ubatch_size=32,
        chunks=2,
        fit="off",
        threads=1,
        **options,
    )
    return [tools / "llama-imatrix", *arguments]


@pytest.mark.parametrize(
    ("devices", "options"),
    [
        ("", {}),
        ("integrated", {"device": "SIM0", "gpu_layers": 99}),
        # Here the callback sees copies of the weights, and takes their names apart.
        ("discrete,discrete", {"device": "SIM0,SIM1", "gpu_layers": 16}),
    ],
    ids=["cpu", "integrated", "partial-offload"],
)
def test_equals_stock(engine, tools, real_model, tmp_path, devices, options):
    stock, ferry = tmp_path / "stock.gguf", tmp_path / "ferry.gguf"
    command = imatrix(engine, tools, real_model, stock, options)
    engine.run(Side.STOCK, command, engine.simulated(devices, "blocking"))
    sanitized(engine, imatrix(engine, tools, real_model, ferry, options), engine.simulated(devices))
    for layer in (0, 29):
        assert f"blk.{layer}.ffn_down.weight.in_sum2".encode() in stock.read_bytes()
    assert ferry.read_bytes() == stock.read_bytes()
