# Included after llama.cpp's project(). llama-cpp-python forces llama-common on, but never loads it.
set(LLAMA_BUILD_COMMON OFF)
include("${CMAKE_CURRENT_LIST_DIR}/../../../cmake/tests/quick-llama.cmake")
