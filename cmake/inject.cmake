# Builds Ferry into an untouched engine tree:
#
#     cmake -S llama.cpp -B build -DCMAKE_PROJECT_INCLUDE=<ferry>/cmake/inject.cmake
#
# CMake includes this file after every project(), Ferry's own too. At the first one ggml's targets
# do not exist yet, so the replacement waits for the end of the top-level directory.

include_guard(GLOBAL)

if(CMAKE_VERSION VERSION_LESS 3.21)
    message(FATAL_ERROR "Ferry needs CMake 3.21 or later, and this is ${CMAKE_VERSION}.")
endif()

include("${CMAKE_CURRENT_LIST_DIR}/ggml-ferry-config.cmake")
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL ferry_replace ggml-base)
