# cmake -S examples/vulkan -B build/example && cmake --build build/example && build/example/vulkan-example
cmake_minimum_required(VERSION 3.16)
project(ferry-vulkan-example LANGUAGES C)

set(FERRY_LIBRARY "${PROJECT_SOURCE_DIR}/../../target/release/libggml_ferry.so" CACHE FILEPATH "Ferry's shared library")
find_package(Vulkan REQUIRED)
find_program(GLSLANG glslangValidator REQUIRED)

add_custom_command(OUTPUT square.spv.h DEPENDS square.comp VERBATIM
    COMMAND "${GLSLANG}" --quiet -V --vn square_spv -o square.spv.h "${PROJECT_SOURCE_DIR}/square.comp")
add_executable(vulkan-example main.c square.spv.h)
target_include_directories(vulkan-example PRIVATE ../../include "${PROJECT_BINARY_DIR}")
target_link_libraries(vulkan-example PRIVATE "${FERRY_LIBRARY}" Vulkan::Vulkan)
