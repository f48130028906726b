# Ferry and ggml as folders of the project, such as submodules. Ferry is built into ggml.
#
#     cmake -B build -DGGML_SOURCE_DIR=<llama.cpp>/ggml
cmake_minimum_required(VERSION 3.21)
project(engine LANGUAGES C CXX)

add_subdirectory("${GGML_SOURCE_DIR}" ggml)
add_subdirectory(../.. ferry)
ferry_replace(ggml-base)

add_executable(engine ../engine.c)
target_link_libraries(engine PRIVATE ggml::ggml ggml::ferry)
