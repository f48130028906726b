# The Rust library: the target ferry-cargo that makes it, its paths (ferry_archive, FERRY_LIBRARY,
# ferry_command), and the target ggml::ferry that users link.

if(FERRY_STATIC_LIBRARY)
    if(NOT EXISTS "${FERRY_STATIC_LIBRARY}" OR IS_DIRECTORY "${FERRY_STATIC_LIBRARY}")
        message(FATAL_ERROR "FERRY_STATIC_LIBRARY must name a libggml_ferry.a, and there is no file ${FERRY_STATIC_LIBRARY}.")
    endif()
    set(ferry_archive "${FERRY_STATIC_LIBRARY}")
    cmake_path(REPLACE_FILENAME ferry_archive ferry OUTPUT_VARIABLE ferry_command)
    if(NOT EXISTS "${ferry_command}")
        set(ferry_command "")
    endif()
    add_custom_target(ferry-cargo)
else()
    if(CMAKE_CROSSCOMPILING)
        message(FATAL_ERROR "When cross-compiling, run `cargo build --release --target <triple>` "
                            "and pass the archive as -DFERRY_STATIC_LIBRARY=<libggml_ferry.a>.")
    endif()
    find_program(FERRY_CARGO cargo DOC "The cargo that builds Ferry")
    if(NOT FERRY_CARGO)
        message(FATAL_ERROR "Ferry needs cargo. Install Rust, or pass -DFERRY_STATIC_LIBRARY=<libggml_ferry.a>.")
    endif()

    # Cargo goes by modification times, so it could take another checkout's output for fresh.
    set(target_dir "${PROJECT_BINARY_DIR}/cargo")
    if(NOT FERRY_BUILT_FROM STREQUAL PROJECT_SOURCE_DIR)
        file(REMOVE_RECURSE "${target_dir}")
        set(FERRY_BUILT_FROM "${PROJECT_SOURCE_DIR}" CACHE INTERNAL "The checkout that cargo last built")
    endif()

    set(ferry_archive "${target_dir}/release/libggml_ferry.a")
    set(FERRY_LIBRARY "${target_dir}/release/libggml_ferry.so")
    set(packages --package ggml-ferry)
    set(ferry_command "")
    if(FERRY_INSTALL)
        list(APPEND packages --package ggml-ferry-cli)
        set(ferry_command "${target_dir}/release/ferry")
    endif()
    add_custom_target(ferry-cargo ALL
        COMMAND "${FERRY_CARGO}" build --release --locked ${packages} --target-dir "${target_dir}"
        BYPRODUCTS "${ferry_archive}" "${FERRY_LIBRARY}" ${ferry_command}
        WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
        COMMENT "Building Ferry with cargo"
        USES_TERMINAL VERBATIM)
endif()

# What Rust's standard library needs; all but libm are part of libc since glibc 2.34.
add_library(ferry-system INTERFACE IMPORTED GLOBAL)
target_link_libraries(ferry-system INTERFACE ${CMAKE_DL_LIBS} m pthread rt util)

# Imported, so that a user's install(EXPORT) does not ask for it. The flag takes Ferry from the archive
# also where ggml comes first on the command line.
add_library(ggml-ferry INTERFACE IMPORTED GLOBAL)
add_library(ggml::ferry ALIAS ggml-ferry)
target_include_directories(ggml-ferry INTERFACE "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(ggml-ferry INTERFACE -Wl,--undefined=ferry_version "${ferry_archive}" ferry-system)
add_dependencies(ggml-ferry ferry-cargo)
