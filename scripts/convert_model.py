"""Converts a SmolLM2 checkpoint to a half-precision GGUF file.

The engine's own converter needs PyTorch; this one needs only numpy and the engine's gguf-py.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

Config = dict[str, Any]


def add_shape(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def add_tokenizer(writer: gguf.GGUFWriter, checkpoint: Path) -> None:
    tokenizer = json.loads((checkpoint / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    control = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in control else gguf.TokenType.NORMAL for token in tokens]
    )
    gguf.SpecialVocab(checkpoint, load_merges=True).add_to_gguf(writer)


def widen(name: str, tensor: LocalTensor) -> NDArray[np.float32]:
    """Reads a bfloat16 tensor, whose values are the upper halves of float32 ones."""
    if tensor.dtype != "BF16":
        raise SystemExit(f"{name} is {tensor.dtype}; only BF16 checkpoints can be converted")
    halves = tensor.mmap_bytes().view(np.uint16)
    return (halves.astype(np.uint32) << 16).view(np.float32).reshape(tensor.shape)


def pair_rotary_rows(weight: NDArray[np.float32], head_size: int) -> NDArray[np.float32]:
    """The checkpoint rotates row i of a head with row i + half; ggml rotates neighbouring rows."""
    rows = np.arange(len(weight)).reshape(-1, head_size)
    return weight[np.stack(np.hsplit(rows, 2), axis=-1).ravel()]


def add_weights(writer: gguf.GGUFWriter, checkpoint: Path, config: Config) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in SafetensorsLocal(checkpoint / "model.safetensors").tensors.items():
        gguf_name = names.get_name(name, try_suffixes=[".weight"])
        if gguf_name is None:
            raise SystemExit(f"{name} is not a tensor of a llama model")
        weight = widen(name, tensor)
        if gguf_name.endswith(("attn_q.weight", "attn_k.weight")):
            weight = pair_rotary_rows(weight, head_size)
        # ggml wants the norms' vectors in full precision.
        writer.add_tensor(gguf_name, weight if weight.ndim == 1 else weight.astype(np.float16))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="folder with the weights and the tokenizer")
    parser.add_argument("output", type=Path, help="GGUF file to write")
    args = parser.parse_args()

    config = json.loads((args.checkpoint / "config.json").read_bytes())
    writer = gguf.GGUFWriter(args.output, "llama")
    add_shape(writer, config)
    add_tokenizer(writer, args.checkpoint)
    add_weights(writer, args.checkpoint, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file(progress=True)
    writer.close()


if __name__ == "__main__":
    main()
