"""Makes a Vulkan device claim to be integrated, for tests and benches."""

import json
from pathlib import Path

from ..harness import VULKAN, compile_cxx, path_list

HERE = Path(__file__).resolve().parent
LAYER = "VK_LAYER_FERRY_integrated"
HEADERS = VULKAN / "include"


def compiled(name: str, scratch: Path, headers: Path = HEADERS) -> Path:
    """The library of layer.cpp or double.cpp."""
    output = scratch / f"integrated-{name}.so"
    if not output.exists():
        compile_cxx(HERE / f"{name}.cpp", output, "-O2", "-shared", "-fPIC", "-isystem", headers)
    return output


def disguise(scratch: Path, headers: Path = HEADERS, validated: bool = False) -> dict[str, str]:
    """The settings that put the layer in place, and the validation layer under it."""
    folder = scratch / "layers"
    folder.mkdir(exist_ok=True)
    layer = {
        "name": LAYER,
        "type": "GLOBAL",
        "library_path": str(compiled("layer", scratch, headers)),
        "api_version": "1.4.0",
        "implementation_version": "1",
        "description": "Every device claims to be integrated",
    }
    (folder / "layer.json").write_text(json.dumps({"file_format_version": "1.1.0", "layer": layer}))
    layers = [LAYER]
    if validated:
        # Its own manifest names no folder, and an engine's loader would not find the library.
        name = "VkLayer_khronos_validation.json"
        manifest = json.loads((VULKAN / "share/vulkan/explicit_layer.d" / name).read_text())
        manifest["layer"]["library_path"] = str(VULKAN / "lib" / manifest["layer"]["library_path"])
        (folder / name).write_text(json.dumps(manifest))
        layers.append(manifest["layer"]["name"])
    return {
        "VK_LAYER_PATH": str(folder),
        "VK_INSTANCE_LAYERS": path_list(*layers),
        "VK_LAYER_VALIDATE_SYNC": "1",
        "VK_LAYER_REPORT_FLAGS": "warn,error",
        # Otherwise ggml 0.12 maps its buffers only once device-local memory is full.
        "GGML_VK_PREFER_HOST_MEMORY": "1",
    }
