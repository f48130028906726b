# An installed Ferry over an installed, shared ggml that knows nothing of it.
#
#     cmake -B build -DCMAKE_PREFIX_PATH="<ferry's prefix>;<ggml's prefix>"
cmake_minimum_required(VERSION 3.21)
project(engine LANGUAGES C CXX)

find_package(ggml REQUIRED)
find_package(ggml-ferry 0.1 REQUIRED)

add_executable(engine ../engine.c)
target_link_libraries(engine PRIVATE ggml::ferry ggml::ggml ggml::ggml-base)
