# shellcheck shell=bash
# Where things are, for the scripts that source this file.

FERRY_ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
FERRY_CACHE=$(realpath -m "${FERRY_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ferry}")

export FERRY_ROOT FERRY_CACHE
export FERRY_LIBRARY=$FERRY_ROOT/target/release/libggml_ferry.so
export FERRY_ENGINE=$FERRY_CACHE/llama.cpp
export FERRY_STOCK=$FERRY_CACHE/stock
export FERRY_OLDER=$FERRY_CACHE/older
export FERRY_VULKAN=$FERRY_CACHE/vulkan
export FERRY_CROSS=$FERRY_CACHE/cross
export FERRY_MODEL=$FERRY_CACHE/models/SmolLM2-135M-Instruct.gguf

export PATH=$FERRY_CACHE/venv/bin:$PATH
export CMAKE_GENERATOR=Ninja
export CARGO_TARGET_DIR=$FERRY_ROOT/target

step() {
    printf '\n==> %s\n' "$*" >&2
}

fail() {
    printf '%s: %s\n' "$(basename "$0")" "$*" >&2
    exit 1
}

# require COMMAND WHAT: stops unless COMMAND is installed.
require() {
    command -v "$1" >/dev/null || fail "$1 is not on PATH: install $2"
}

# locked NAME COMMAND...: runs COMMAND while no other script works on that part of the cache.
locked() {
    mkdir -p "$FERRY_CACHE/locks"
    {
        flock --nonblock 9 || { step "Waiting for another script to finish with: $1" && flock 9; }
        # A compiler cache's daemon would inherit the lock and never release it.
        "${@:2}" 9>&-
    } 9>"$FERRY_CACHE/locks/$1"
}

# unpack_sdist REQUIREMENTS DESTINATION [FOLDER]: moves FOLDER, or all, of the source distribution that the file
# REQUIREMENTS pins to DESTINATION.
unpack_sdist() {
    local partial=$2.partial
    rm -rf "$partial"
    mkdir -p "$partial/tree"
    python -m pip download --no-deps --require-hashes --dest "$partial" --requirement "$1"
    tar --extract --no-same-owner --file "$partial"/*.tar.gz --directory "$partial/tree" --strip-components 1
    mv "$partial/tree/${3:-}" "$2"
    rm -rf "$partial"
}

# install_from_conda PREFIX PACKAGE...: makes a conda environment. The file `complete` is written last, and names them.
install_from_conda() {
    grep -qsxF -- "${*:2}" "$1/complete" && return
    if ! command -v micromamba >/dev/null; then
        [[ ${CI:-} != true ]] || fail "micromamba is not on PATH, and CI needs it for conda-forge's ${*:2}"
        step "Skipping conda-forge's ${*:2} and the tests that need it: micromamba is not on PATH"
        return
    fi
    step "Installing conda-forge's ${*:2} into $1"
    rm -rf "$1"
    micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}"
    echo "${*:2}" >"$1/complete"
}

# report_skips FILE: FILE names a skipped test on each line.
report_skips() {
    sed 's/^/skipped: /' "$1"
    [[ ${CI:-} != true || ! -s $1 ]] || fail "with CI=true a skipped test is a failure"
}

# cross_cargo ARGUMENT...: the cargo of `scripts/setup cross`, which builds for other targets into target/cross.
cross_cargo() {
    (cd "$FERRY_ROOT" && PATH=$FERRY_CROSS/bin:$PATH CARGO_TARGET_DIR=$CARGO_TARGET_DIR/cross cargo "$@")
}

build_ferry() {
    step "Building Ferry"
    (cd "$FERRY_ROOT" && cargo build --release --locked)
}
