# shellcheck shell=bash
# What the scripts `mingw` and `msvc` share: the parts that test the CMake route. They first set these:
: "${here:?}" "${triple:?}" "${compiler:?}" "${toolchain:?}" "${archive:?}"

# shellcheck source=scripts/checks.sh
source "$FERRY_ROOT/scripts/checks.sh"

ferry=$CARGO_TARGET_DIR/cross/$triple/debug
builds=$CARGO_TARGET_DIR/$compiler
runtime=$WINDOWS_CACHE/$compiler-runtime
stock=$WINDOWS_CACHE/$compiler-stock
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
unset GGML_SCHED_UMA_RING FERRY_SIM FERRY_SIM_SCHEDULE

configure() {
    cmake --toolchain "$toolchain" --log-level=WARNING "$@"
}

build_stock() {
    [[ -f $stock/$1.complete ]] && return
    step "Building stock $1 for $triple"
    # The last run may have named the toolchain of a checkout that is gone.
    configure --fresh -S "$FERRY_ENGINE" -B "$stock" -C "$here/plain-ggml.cmake" -DBUILD_SHARED_LIBS=ON \
        -DLLAMA_{OPENSSL,BUILD_{COMMON,TESTS,TOOLS,EXAMPLES,SERVER,APP}}=OFF
    cmake --build "$stock" --parallel "$jobs" --target "$1"
    touch "$stock/$1.complete"
}

# make_stock TARGET
make_stock() {
    locked "$compiler-stock" build_stock "$1"
}

# output_of BUILD PROGRAM [VARIABLE=VALUE...]
output_of() {
    env WINEPATH="$runtime;$1/bin" "${@:3}" wine "$1/$2.exe" 2>"$1/$2.log" | tr -d '\r' || cat "$1/$2.log"
}

# check_project BUILD CMAKE_ARGUMENT...
check_project() {
    local version unprotected
    configure -S cmake/tests/project -B "$1" -C "$here/plain-ggml.cmake" -Dggml-ferry_DIR="$FERRY_ROOT/cmake" \
        -DGGML_SOURCE_DIR="$FERRY_ENGINE/ggml" -DFERRY_STATIC_LIBRARY="$ferry/$archive" "${@:2}"
    cmake --build "$1" --parallel "$jobs"
    version=$(cross_cargo pkgid | sed 's/.*[#@]//')
    check "it computes on the CPU" same "$(output_of "$1" square)" "Ferry $version: 1 4 9 on the CPU"
    check "it computes on a simulated discrete GPU" \
        same "$(output_of "$1" square FERRY_SIM=discrete)" "Ferry $version: 1 4 9 on a device"
    check "inputs do not race on a simulated integrated GPU" \
        same "$(output_of "$1" race FERRY_SIM=integrated)" "1 4 9 16"
    unprotected=$(output_of "$1" race FERRY_SIM=integrated GGML_SCHED_UMA_RING=0)
    check "with the ring off they do" same "$unprotected" "16 16 16 16"
}

# exports_of DLL...: without C++'s names, since MinGW exports every template that a file uses.
exports_of() {
    "$MINGW-objdump" --private-headers "$@" | sed -n '/Name Pointer\] Table/,/^$/s/^\t\[ *[0-9]*\] //p' |
        grep -v ^_Z | sort -u
}

part_shared() {
    step "A shared ggml through inject.cmake"
    check_project "$builds/shared" -DBUILD_SHARED_LIBS=ON -DCMAKE_PROJECT_INCLUDE="$FERRY_ROOT/cmake/inject.cmake"
    make_stock ggml-base
    check "ggml-base has stock's exports, Ferry's but ggml_backend_init, and no others" \
        same "$(exports_of "$builds/shared/bin/ggml-base.dll")" \
        "$(exports_of "$stock/bin/ggml-base.dll" "$ferry/ggml_ferry.dll" | grep -vx ggml_backend_init)"
}

part_static() {
    step "A static ggml through ferry_replace()"
    check_project "$builds/static" -DBUILD_SHARED_LIBS=OFF
}

run_parts() {
    local part
    for part; do
        [[ $(type -t "part_$part") == function ]] || fail "there is no part '$part'"
        "part_$part"
    done
}
