# What `cmake --install` and CPack deliver: both libraries, the headers, the command, a CMake package
# and a pkg-config file. Every path is relative, so the result can be moved.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS Cargo.toml)
file(STRINGS Cargo.toml version REGEX "^version = ")
string(REGEX MATCH "([0-9]+)\\.[0-9]+\\.[0-9]+" version "${version}")
set(major ${CMAKE_MATCH_1})

# Both libraries are made of one object, so both export Ferry's functions and nothing of Rust's.
get_target_property(exports ferry-attach FERRY_EXPORTS)
set(sealed "${PROJECT_BINARY_DIR}/ggml_ferry.o")
_ferry_merge("${sealed}" EXPORTS ${exports} ggml_backend_init INPUTS "${ferry_archive}" OPTIONS --strip-debug)
add_custom_target(ferry-sealed DEPENDS "${sealed}")
add_dependencies(ferry-sealed ferry-cargo)

add_library(ferry-static STATIC "${sealed}")
add_library(ferry-shared SHARED "${sealed}")
add_dependencies(ferry-static ferry-sealed)
add_dependencies(ferry-shared ferry-sealed)
set_target_properties(ferry-static ferry-shared PROPERTIES OUTPUT_NAME ggml_ferry LINKER_LANGUAGE C)
set_target_properties(ferry-shared PROPERTIES VERSION ${version} SOVERSION ${major})
target_link_libraries(ferry-shared PRIVATE ferry-system)
# build.rs says why the library is never unloaded.
target_link_options(ferry-shared PRIVATE LINKER:--gc-sections,--as-needed,-z,defs,-z,nodelete,-z,relro,-z,now)

install(TARGETS ferry-static ferry-shared)
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES LICENSE README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
if(ferry_command)
    install(PROGRAMS "${ferry_command}" TYPE BIN RENAME ferry)
else()
    message(WARNING "The ferry command will not be installed: there is none beside FERRY_STATIC_LIBRARY.")
endif()

# ferry_replace() compiles shims against the user's engine, so the package holds this project without
# its Rust. Its config file adds that project, with the installed archive as FERRY_STATIC_LIBRARY.
set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/ggml-ferry")
configure_package_config_file(cmake/package/config.cmake.in package/ggml-ferry-config.cmake
    INSTALL_DESTINATION "${package_dir}" PATH_VARS CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(package/ggml-ferry-config-version.cmake
    VERSION ${version} COMPATIBILITY SameMajorVersion)
install(DIRECTORY "${PROJECT_BINARY_DIR}/package/" DESTINATION "${package_dir}")
install(FILES cmake/inject.cmake DESTINATION "${package_dir}")
install(FILES CMakeLists.txt DESTINATION "${package_dir}/project")
install(DIRECTORY cmake include DESTINATION "${package_dir}/project"
    REGEX "/cmake/(tests|package|inject.cmake|ggml-ferry-config.cmake)$" EXCLUDE)

file(RELATIVE_PATH include_from_lib "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/package/ggml-ferry.pc.in ggml-ferry.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/ggml-ferry.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

if(PROJECT_IS_TOP_LEVEL)
    set(CPACK_GENERATOR TGZ)
    set(CPACK_PACKAGE_VERSION ${version})
    set(CPACK_SYSTEM_NAME "linux-${CMAKE_SYSTEM_PROCESSOR}")
    set(CPACK_SOURCE_IGNORE_FILES /\\\\.git/ /target/ /build/)
    include(CPack)
endif()
