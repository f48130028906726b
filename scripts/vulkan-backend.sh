# shellcheck shell=bash
# The pinned llama.cpp's Vulkan backend, for scripts/setup, as a library that GGML_BACKEND_PATH loads into the stock build.
#
# Its source is unchanged, and it has every shader but the variants for matrix cores and other optional extensions. The
# shaders are not optimised, which a driver does anyway, and the assembler embeds them: the engine's own build spends most
# of its time on optimising them and on compiling them as arrays of numbers.

# The engine's generator embeds no file that is empty, but still writes its tables.
write_shader_compiler() {
    cat >glslc <<END
#!/usr/bin/env bash
set -e
for word; do
    [[ \$word == -O ]] || words+=("\${word/%.spv/.code}")
    [[ \$word != *.spv ]] || : >"\$word"
done
exec "$1/bin/glslc" "\${words[@]}"
END
    chmod +x glslc
}

# Each shader NAME becomes the symbols NAME_data and NAME_len.
embed_shaders() {
    local file name
    printf '%s\n' '.section .note.GNU-stack, "", %progbits' '.section .rodata'
    for file in spirv/*.code; do
        name=$(basename "$file" .code)
        printf '%s\n' ".globl ${name}_data, ${name}_len" ".hidden ${name}_data, ${name}_len" ".balign 8" \
            "${name}_data: .incbin \"$file\"" "1: .balign 8" "${name}_len: .quad 1b - ${name}_data"
    done
}

build_vulkan_backend() (
    local folder=$FERRY_CACHE/ggml-vulkan source=$FERRY_ENGINE/ggml/src/ggml-vulkan shader
    [[ -f $folder/libggml-vulkan.so ]] && return
    require micromamba "micromamba, for conda-forge's shader compiler"
    install_from_conda "$folder/tools" shaderc=2026.3 spirv-headers=1.4.350.0
    mkdir -p "$folder/build"
    cd "$folder/build" || return

    step "Compiling ggml-vulkan's shaders"
    write_shader_compiler "$folder/tools"
    "${CXX:-c++}" -std=c++17 -pthread "$source/vulkan-shaders/vulkan-shaders-gen.cpp" -o generate
    local generate=(./generate --glslc ./glslc --output-dir spirv --target-hpp ggml-vulkan-shaders.hpp)
    "${generate[@]}"
    for shader in "$source"/vulkan-shaders/*.comp; do
        "${generate[@]}" --source "$shader" --target-cpp "${shader##*/}.cpp"
    done
    { echo '#include "ggml-vulkan-shaders.hpp"' && sed '/^#include/d' ./*.comp.cpp; } >tables.cpp
    embed_shaders >shaders.s

    step "Building ggml-vulkan"
    printf '#include "%s"\n' "$source"/*.cpp >backend.cpp
    "${CXX:-c++}" -std=c++17 -O1 -DNDEBUG -DGGML_{SHARED,BACKEND_{DL,SHARED,BUILD}} -shared -fPIC -fvisibility=hidden \
        -I. -I"$FERRY_ENGINE"/ggml/{include,src} -I{"$FERRY_VULKAN","$folder/tools"}/include \
        backend.cpp tables.cpp shaders.s -pthread -Wl,--no-undefined \
        -L"$FERRY_STOCK/bin" -lggml-base -L"$FERRY_VULKAN/lib" -Wl,-rpath,"$FERRY_VULKAN/lib" -lvulkan -o libggml-vulkan.so
    mv libggml-vulkan.so "$folder"
    rm -rf "$folder/build"
)
