"""Has pywhispercpp transcribe a recording and llama-cpp-python continue it, twice, in one process.

usage: listen_and_answer.py MODULE,MODULE... WHISPER_MODEL RECORDING LLAMA_MODEL

The modules are imported in the order given. It prints the texts, and a hash of the last logits.
"""

import hashlib
import importlib
import json
import sys

names, whisper_model, recording, llama_model = sys.argv[1:]
modules = {name: importlib.import_module(name) for name in names.split(",")}

ears = modules["pywhispercpp.model"].Model(whisper_model, n_threads=1, audio_ctx=576)
mouth = modules["llama_cpp"].Llama(
    llama_model, n_ctx=128, n_ubatch=8, n_threads=1, n_threads_batch=1, logits_all=True
)
texts = []
for _ in range(2):
    texts.append(" ".join(segment.text for segment in ears.transcribe(recording)))
    texts.append(mouth(texts[-1], max_tokens=4, temperature=0)["choices"][0]["text"])
logits = hashlib.sha256(mouth.scores[: mouth.n_tokens].tobytes()).hexdigest()
print(json.dumps({"texts": texts, "logits": logits}))
