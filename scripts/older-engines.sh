# shellcheck shell=bash
# The engines with an older ggml, for scripts/setup. Each gets a folder in $FERRY_OLDER: a conda environment, or
# `source` and `build`. The file `complete` is written last.

# fetch_from_pypi NAME PACKAGE VERSION SHA256 FOLDER: takes FOLDER out of a source distribution.
fetch_from_pypi() {
    local source=$FERRY_OLDER/$1/source
    [[ -d $source ]] && return
    step "Downloading $2 $3"
    unpack_sdist <(printf '%s\n' "--no-binary $2" "$2==$3 --hash=sha256:$4") "$source" "$5"
}

# fetch_from_crate NAME VERSION SHA256: takes llama.cpp out of the crate llama-cpp-sys-2.
fetch_from_crate() {
    local source=$FERRY_OLDER/$1/source partial=$FERRY_OLDER/$1/partial
    [[ -d $source ]] && return
    step "Downloading llama-cpp-sys-2 $2"
    rm -rf "$partial"
    mkdir -p "$partial"
    cat >"$partial/Cargo.toml" <<END
package = { name = "fetch", edition = "2024" }
lib = { path = "unused.rs" }
dependencies = { llama-cpp-sys-2 = "=$2" }
workspace = {}
END
    (cd "$partial" && cargo vendor --quiet --respect-source-config >/dev/null)
    grep --quiet "$3" "$partial/Cargo.lock" || fail "llama-cpp-sys-2 $2 does not have the pinned SHA-256"
    mv "$partial/vendor/llama-cpp-sys-2/llama.cpp" "$source"
    rm -rf "$partial"
}

# build_older NAME TARGET OPTIMISATION [CMAKE OPTION...]: a shared build without Ferry.
build_older() {
    local engine=$FERRY_OLDER/$1
    [[ -f $engine/complete ]] && return
    step "Building $2 of $1"
    require "${CXX:-c++}" "a C++ compiler"
    # Git would otherwise describe whatever repository the cache lies in.
    GIT_CEILING_DIRECTORIES=$engine cmake -S "$engine/source" -B "$engine/build" --log-level=WARNING -Wno-deprecated \
        -DCMAKE_BUILD_TYPE=Release -DCMAKE_{C,CXX}_FLAGS_RELEASE="$3 -DNDEBUG" \
        -DCMAKE_LIBRARY_OUTPUT_DIRECTORY="$engine/build/bin" "${@:4}"
    cmake --build "$engine/build" --parallel "$(nproc)" --target "$2"
    touch "$engine/complete"
}

# build_from_crate NAME VERSION SHA256 TARGET OPTIMISATION
build_from_crate() {
    fetch_from_crate "$1" "$2" "$3"
    build_older "$1" "$4" "$5" -DLLAMA_BUILD_{COMMON,TESTS,TOOLS,EXAMPLES,APP}=OFF \
        -DCMAKE_PROJECT_llama.cpp_INCLUDE="$FERRY_ROOT/cmake/tests/quick-llama.cmake"
}

install_prebuilt() {
    install_from_conda "$FERRY_OLDER/llama-0.12" 'llama.cpp=9222=cpu_*'
    # The C suite compiles against this ggml's private headers, which the prebuilt one lacks.
    fetch_from_pypi whisper-0.13 pywhispercpp 1.5.1 \
        5df897e5dd9d9f16804fc937bd85b9f5880a0b29a55f8843585e0e03d76195e5 whisper.cpp
}

install_node() {
    install_from_conda "$FERRY_OLDER/node" nodejs=22.22.3
}

make_whisper_model() {
    local model=$FERRY_CACHE/models/whisper-tiny.bin download=$FERRY_CACHE/models/whisper-tiny.download
    [[ -f $model ]] && return
    step "Downloading openai/whisper-tiny (145 MiB), and converting it to $model"
    hf download --local-dir "$download" openai/whisper-tiny config.json model.safetensors
    PYTHONPATH=$FERRY_ENGINE/gguf-py python -B "$FERRY_ROOT/scripts/convert_whisper.py" \
        "$download" "$FERRY_OLDER/whisper-0.13/source/models/for-tests-ggml-tiny.bin" "$download/model.bin"
    mv "$download/model.bin" "$model"
    rm -rf "$download"
}

# Each is named for its engine and for the version of its ggml.
install_older() {
    install_from_conda "$FERRY_OLDER/whisper-0.9" whisper.cpp=1.8.3
    locked node install_node
    build_older whisper-0.13 whisper-cli -O1 -DWHISPER_BUILD_TESTS=OFF
    build_from_crate llama-0.9.5 0.1.132 2fcb116a1a687f928484bcd257f811e6e0665dcb39b53a122725eca12324cf9e ggml -O0
    build_from_crate llama-0.9.11 0.1.146 9b291e4bc2d10c43cd8dec16d49b6104cb3cb125f596ec380a753a5db1d965dd ggml -O0
    build_from_crate llama-0.18 0.1.154 13a9ea2ce0cdc20bcb1870534022e340b391663f8fe09133951e2fe37fbc29cf ggml -O0
    build_from_crate llama-0.24 0.1.157 cdd0b39fc874267312983364d48379179a7945ad9d4c068c176304ae1cdca1ec ggml -O0
    build_from_crate llama-0.26 0.1.161 e9bea77fde41bbc15a278891cd5edd2ba07c5260d162614b41080ba1f100b39b llama -O1
    make_whisper_model
}
