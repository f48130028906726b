# find_package(ggml-ferry) for a checkout: defines ggml::ferry and ferry_replace().

if(NOT TARGET ggml::ferry)
    cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH ferry_checkout)
    add_subdirectory("${ferry_checkout}" "${CMAKE_BINARY_DIR}/ggml-ferry")
    unset(ferry_checkout)
endif()
