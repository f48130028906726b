"""Upscales a seeded image with stable-diffusion-cpp-python, and prints a hash of the result.

The model is an ESRGAN of two blocks with random weights, which is written to the current folder.
"""

import hashlib
import json
import os

import numpy as np
from gguf import GGUFWriter
from PIL import Image
from stable_diffusion_cpp import StableDiffusion, stable_diffusion_cpp

random = np.random.default_rng(1)
# The inputs and the outputs of each convolution.
layers = {"conv_first": (3, 64), "conv_last": (64, 3)}
layers |= dict.fromkeys(["conv_body", "conv_up1", "conv_hr"], (64, 64))
for block, dense, step in np.ndindex(2, 3, 5):
    layers[f"body.{block}.rdb{dense + 1}.conv{step + 1}"] = (64 + 32 * step, 32 if step < 4 else 64)

writer = GGUFWriter("esrgan.gguf", "esrgan")
for name, (inputs, outputs) in layers.items():
    weights = random.normal(0, (9 * inputs) ** -0.5, (outputs, inputs, 3, 3))
    writer.add_tensor(f"{name}.weight", weights.astype(np.float16))
    writer.add_tensor(f"{name}.bias", np.full(outputs, 0.5 / outputs + 0.1, np.float32))
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()

# With the CPU backend linked in, the engine looks for no other.
if backend := os.environb.get(b"GGML_BACKEND_PATH"):
    stable_diffusion_cpp._lib.ggml_backend_load(backend)
# Its tiles make several graphs.
engine = StableDiffusion(upscaler_path="esrgan.gguf", upscale_tile_size=8, n_threads=1)
[image] = engine.upscale(Image.fromarray(random.integers(0, 256, (12, 12, 3), np.uint8)), 2)
pixels = image.tobytes()
result = {
    "hash": hashlib.sha256(pixels).hexdigest(),
    "size": image.size,
    "shades": len(set(pixels)),
}
print("\n" + json.dumps(result))
