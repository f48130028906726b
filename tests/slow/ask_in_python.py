"""Answers a prompt with llama-cpp-python, and prints the text and a hash of the last logits.

usage: ask_in_python.py MODEL PROMPT_FILE
"""

import ctypes
import hashlib
import json
import sys
from pathlib import Path

import llama_cpp

model, prompt = sys.argv[1:]
# With the CPU backend linked in, nothing else would read GGML_BACKEND_PATH.
ctypes.CDLL("libggml.so.1").ggml_backend_load_all()
llama = llama_cpp.Llama(
    model, n_gpu_layers=-1, n_ctx=512, n_ubatch=32, n_threads=1, n_threads_batch=1
)
text = llama(Path(prompt).read_text(), max_tokens=8, temperature=0)["choices"][0]["text"]
logits = llama_cpp.llama_get_logits_ith(llama.ctx, -1)
size = llama.n_vocab() * ctypes.sizeof(ctypes.c_float)
digest = hashlib.sha256(ctypes.string_at(logits, size)).hexdigest()
print(json.dumps({"text": text, "logits": digest}))
llama.close()
