"""Decodes fixed tokens with each libllama that is named, and prints a hash of each one's logits.

usage: decode.py MODEL LIBLLAMA...

It uses only what every version of llama.h has, and like a package it loads each library privately.
All are loaded before any is called, and they then take turns.
"""

import ctypes
import hashlib
import json
import math
import sys
from ctypes import c_int32, c_void_p
from pathlib import Path

PROMPT, MICRO_BATCH, STEPS = 200, 40, 3


class ModelParams(ctypes.Structure):
    _fields_ = [("room", ctypes.c_uint64 * 64)]


class ContextParams(ctypes.Structure):
    _fields_ = [(name, c_int32) for name in ("n_ctx", "n_batch", "n_ubatch")] + ModelParams._fields_


class Batch(ctypes.Structure):
    _fields_ = [("room", ctypes.c_uint64 * 7)]


def load(path):
    llama = ctypes.CDLL(path)
    results = {
        "model_default_params": ModelParams,
        "context_default_params": ContextParams,
        "batch_get_one": Batch,
        "get_logits_ith": ctypes.POINTER(ctypes.c_float),
        **dict.fromkeys(["model_load_from_file", "init_from_model", "model_get_vocab"], c_void_p),
    }
    for name, result in results.items():
        getattr(llama, f"llama_{name}").restype = result
    return llama


def decode(llama, model_path):
    """Yields after each call of the engine's, and last the hash."""
    llama.ggml_backend_load_all_from_path(bytes(Path(llama._name).parent))
    yield
    params = llama.llama_model_default_params()
    model = c_void_p(llama.llama_model_load_from_file(model_path.encode(), params))
    yield
    params = llama.llama_context_default_params()
    params.n_ctx, params.n_batch, params.n_ubatch = 256, 256, MICRO_BATCH
    context = c_void_p(llama.llama_init_from_model(model, params))
    llama.llama_set_n_threads(context, 1, 1)
    words = llama.llama_vocab_n_tokens(c_void_p(llama.llama_model_get_vocab(model)))
    digest = hashlib.sha256()
    for count in [PROMPT] + [1] * STEPS:
        tokens = (c_int32 * count)(*(index * 37 % words for index in range(count)))
        assert llama.llama_decode(context, llama.llama_batch_get_one(tokens, count)) == 0
        yield
        logits = llama.llama_get_logits_ith(context, -1)[:words]
        assert all(map(math.isfinite, logits))
        digest.update(repr(logits).encode())
    llama.llama_free(context)
    llama.llama_model_free(model)
    yield digest.hexdigest()


if __name__ == "__main__":
    engines = [decode(load(path), sys.argv[1]) for path in sys.argv[2:]]
    *_, hashes = zip(*engines, strict=True)
    print(json.dumps(hashes))
