# The Rust library: the target ferry-cargo that makes it, its paths (ferry_archive, FERRY_LIBRARY,
# ferry_command), and the target ggml::ferry that users link.

# On Windows, Rust must unwind as the engine's compiler does, or a C++ exception would skip its clean-up.
set(archive_name libggml_ferry.a)
set(library_name libggml_ferry.so)
set(triple "")
if(MINGW)
    set(library_name ggml_ferry.dll)
    set(triple x86_64-pc-windows-gnu)
elseif(WIN32)
    set(archive_name ggml_ferry.lib)
    set(library_name ggml_ferry.dll)
    set(triple x86_64-pc-windows-msvc)
endif()

if(FERRY_STATIC_LIBRARY)
    if(NOT EXISTS "${FERRY_STATIC_LIBRARY}" OR IS_DIRECTORY "${FERRY_STATIC_LIBRARY}")
        message(FATAL_ERROR "FERRY_STATIC_LIBRARY must name a ${archive_name}, "
                            "and there is no file ${FERRY_STATIC_LIBRARY}.")
    endif()
    cmake_path(GET FERRY_STATIC_LIBRARY EXTENSION LAST_ONLY extension)
    if(WIN32 AND NOT archive_name MATCHES "ferry${extension}$")
        message(FATAL_ERROR "This compiler needs the ${archive_name} of Rust's target ${triple}, "
                            "and FERRY_STATIC_LIBRARY is ${FERRY_STATIC_LIBRARY}.")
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
                            "and pass the archive as -DFERRY_STATIC_LIBRARY=<${archive_name}>.")
    endif()
    find_program(FERRY_CARGO cargo DOC "The cargo that builds Ferry")
    if(NOT FERRY_CARGO)
        message(FATAL_ERROR "Ferry needs cargo. Install Rust, or pass -DFERRY_STATIC_LIBRARY=<${archive_name}>.")
    endif()

    # Cargo goes by modification times, so it could take another checkout's output for fresh.
    set(target_dir "${PROJECT_BINARY_DIR}/cargo")
    if(NOT FERRY_BUILT_FROM STREQUAL PROJECT_SOURCE_DIR)
        file(REMOVE_RECURSE "${target_dir}")
        set(FERRY_BUILT_FROM "${PROJECT_SOURCE_DIR}" CACHE INTERNAL "The checkout that cargo last built")
    endif()

    cmake_path(APPEND target_dir ${triple} release OUTPUT_VARIABLE output_dir)
    set(ferry_archive "${output_dir}/${archive_name}")
    set(FERRY_LIBRARY "${output_dir}/${library_name}")
    list(TRANSFORM triple PREPEND --target= OUTPUT_VARIABLE target)
    set(packages --package ggml-ferry)
    set(ferry_command "")
    if(FERRY_INSTALL)
        list(APPEND packages --package ggml-ferry-cli)
        set(ferry_command "${output_dir}/ferry")
    endif()
    add_custom_target(ferry-cargo ALL
        COMMAND "${FERRY_CARGO}" build --release --locked ${packages} ${target} --target-dir "${target_dir}"
        BYPRODUCTS "${ferry_archive}" "${FERRY_LIBRARY}" ${ferry_command}
        WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
        COMMENT "Building Ferry with cargo"
        USES_TERMINAL VERBATIM)
endif()

# What Rust's standard library needs. On Linux, all but libm are part of libc since glibc 2.34.
add_library(ferry-system INTERFACE IMPORTED GLOBAL)
if(WIN32)
    target_link_libraries(ferry-system INTERFACE kernel32 ntdll userenv ws2_32 dbghelp)
else()
    target_link_libraries(ferry-system INTERFACE ${CMAKE_DL_LIBS} m pthread rt util)
endif()

# Imported, so that a user's install(EXPORT) does not ask for it. The flag takes Ferry from the archive
# also where ggml comes first on the command line. On Windows an archive cannot take a DLL's place, so
# there the target has only the headers until ferry_replace().
add_library(ggml-ferry INTERFACE IMPORTED GLOBAL)
add_library(ggml::ferry ALIAS ggml-ferry)
target_include_directories(ggml-ferry INTERFACE "${PROJECT_SOURCE_DIR}/include")
if(NOT WIN32)
    target_link_libraries(ggml-ferry INTERFACE -Wl,--undefined=ferry_version "${ferry_archive}" ferry-system)
endif()
add_dependencies(ggml-ferry ferry-cargo)
