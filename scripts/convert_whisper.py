"""Converts a Whisper checkpoint to whisper.cpp's half-precision model file.

whisper.cpp's own converter needs PyTorch. Its test models are complete files but for the tensors:
sizes, mel filters and vocabulary. This appends a checkpoint's tensors to one of those.
"""

import argparse
import json
import re
import struct
from pathlib import Path

import numpy as np
from gguf.utility import SafetensorsLocal

# The numbers that follow the file's magic.
SIZES = [
    "vocab_size",
    "max_source_positions",
    "d_model",
    "encoder_attention_heads",
    "encoder_layers",
    "max_target_positions",
    "d_model",
    "decoder_attention_heads",
    "decoder_layers",
    "num_mel_bins",
]

# Applied in order.
RENAMES = [
    (r"^model\.", ""),
    (r"\.layers\.", ".blocks."),
    (r"self_attn", "attn"),
    (r"encoder_attn", "cross_attn"),
    (r"final_layer_norm", "mlp_ln"),
    (r"_layer_norm", "_ln"),
    (r"^encoder\.layer_norm", "encoder.ln_post"),
    (r"^decoder\.layer_norm", "decoder.ln"),
    (r"q_proj", "query"),
    (r"k_proj", "key"),
    (r"v_proj", "value"),
    (r"out_proj", "out"),
    (r"fc1", "mlp.0"),
    (r"fc2", "mlp.2"),
    (r"embed_positions\.weight", "positional_embedding"),
    (r"embed_tokens", "token_embedding"),
]


def record(name: str, values: np.ndarray) -> bytes:
    for pattern, replacement in RENAMES:
        name = re.sub(pattern, replacement, name)
    is_half = values.ndim > 1 and "positional" not in name
    if re.search(r"conv\d\.bias", name):
        values = values.reshape(-1, 1)
    numbers = [values.ndim, len(name), is_half, *reversed(values.shape)]
    data = values.astype("<f2" if is_half else "<f4").tobytes()
    return struct.pack(f"<{len(numbers)}i", *numbers) + name.encode() + data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="holds config.json and model.safetensors")
    parser.add_argument("template", type=Path, help="whisper.cpp's test model of the same size")
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()

    config = json.loads((arguments.checkpoint / "config.json").read_bytes())
    parts = [arguments.template.read_bytes()]
    if struct.unpack_from(f"<{len(SIZES)}i", parts[0], 4) != tuple(config[key] for key in SIZES):
        raise SystemExit(f"{arguments.template} is for a model of another size")
    with SafetensorsLocal(arguments.checkpoint / "model.safetensors") as tensors:
        for name, tensor in tensors.items():
            if tensor.dtype != "F32":
                raise SystemExit(f"{name} is {tensor.dtype}; only F32 checkpoints can be converted")
            parts.append(record(name, tensor.mmap_bytes().view("<f4").reshape(tensor.shape)))
    arguments.output.write_bytes(b"".join(parts))


if __name__ == "__main__":
    main()
