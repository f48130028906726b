# Ferry fetched from a git repository, and built into ggml.
#
#     cmake -B build -DGGML_SOURCE_DIR=<llama.cpp>/ggml -DFERRY_REPOSITORY=<url> -DFERRY_REVISION=<commit or tag>
cmake_minimum_required(VERSION 3.21)
project(engine LANGUAGES C CXX)

include(FetchContent)
FetchContent_Declare(ggml-ferry GIT_REPOSITORY "${FERRY_REPOSITORY}" GIT_TAG "${FERRY_REVISION}")
FetchContent_MakeAvailable(ggml-ferry)

add_subdirectory("${GGML_SOURCE_DIR}" ggml)
ferry_replace(ggml-base)

add_executable(engine ../engine.c)
target_link_libraries(engine PRIVATE ggml::ggml ggml::ferry)
