# Included after llama.cpp's project(). The demo spends its time in ggml-cpu, so nothing else is optimised, and the
# headers that most of libllama's files include are compiled once.
include("${CMAKE_CURRENT_LIST_DIR}/../../cmake/tests/quick-llama.cmake")
cmake_language(DEFER CALL target_compile_options ggml-base PRIVATE -O0)
cmake_language(DEFER CALL target_precompile_headers llama
    PRIVATE "${CMAKE_SOURCE_DIR}/src/llama-model.h" "${CMAKE_SOURCE_DIR}/src/llama-impl.h" <algorithm> <sstream>)
