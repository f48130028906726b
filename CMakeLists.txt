cmake_minimum_required(VERSION 3.21...3.31)
project(ggml-ferry LANGUAGES C)

set(FERRY_STATIC_LIBRARY "" CACHE FILEPATH "A prebuilt libggml_ferry.a to use instead of running cargo")
option(FERRY_BUILD_C_TESTS "Build the C suite (needs GGML_SOURCE_DIR and GGML_LIBRARY_DIR)" OFF)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
    message(FATAL_ERROR "Ferry builds for Linux only, and this build is for ${CMAKE_SYSTEM_NAME}.")
endif()

include(cmake/library.cmake)
include(cmake/object.cmake)
include(cmake/replace.cmake)

if(FERRY_BUILD_C_TESTS)
    if(NOT FERRY_LIBRARY)
        message(FATAL_ERROR "With FERRY_STATIC_LIBRARY, the C suite also needs -DFERRY_LIBRARY=<libggml_ferry.so>.")
    endif()
    enable_testing()
    add_subdirectory(c-tests)
endif()

if(PROJECT_IS_TOP_LEVEL)
    include(GNUInstallDirs)
    install(FILES "${ferry_archive}" ${FERRY_LIBRARY} TYPE LIB)
    install(FILES include/ggml-ferry.h TYPE INCLUDE)
endif()
