# The target ferry-object: the Rust archive and the attach shim, merged into one object file whose
# only global symbols are Ferry's exports.
#
# As one object, Ferry goes wherever ggml-base goes. A shared library exports all of it and nothing
# of Rust's. A static one holds it, installed or not, and cannot clash with another Rust library.
# No link can take a function of Ferry's and leave out the shim's constructor.

# The names of the functions that the header declares.
function(_ferry_read_exports header result)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${header}")
    file(READ "${header}" text)
    string(REGEX REPLACE "/\\*([^*]|\\*+[^*/])*\\*+/|//[^\n]*" "" text "${text}")
    string(REGEX MATCHALL "(ggml|ferry)_[a-z0-9_]+\\(" names "${text}")
    list(TRANSFORM names REPLACE "\\($" "")
    set(${result} ${names} PARENT_SCOPE)
endfunction()

_ferry_read_exports("${PROJECT_SOURCE_DIR}/include/ggml-ferry.h" exports)
_ferry_read_exports("${PROJECT_SOURCE_DIR}/include/ggml-ferry-vk.h" vulkan_exports)
list(APPEND exports ${vulkan_exports})
# ggml looks this name up in each backend that it loads, and a lookup also searches the backend's
# dependencies, of which libggml-base is one.
list(REMOVE_ITEM exports ggml_backend_init)

# ferry_replace() adds the engine's include directories and definitions.
add_library(ferry-attach OBJECT EXCLUDE_FROM_ALL cmake/shim/attach.c)
target_include_directories(ferry-attach PRIVATE include)
target_compile_features(ferry-attach PRIVATE c_std_11)
target_compile_options(ferry-attach PRIVATE -fPIC -fno-lto)

# Merges INPUTS into one object whose only global symbols are EXPORTS. OPTIONS are for objcopy.
#
# Section groups go, because a linker that drops one as another library's duplicate would leave the
# symbols made local here dangling. The bitcode goes, because `ar` would hand it to an LTO plugin.
# No --gc-sections: with -r, GNU ld turns the weak imports of dropped code into strong ones.
function(_ferry_merge object)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "EXPORTS;INPUTS;OPTIONS")
    list(TRANSFORM arg_EXPORTS PREPEND "--undefined=" OUTPUT_VARIABLE roots)
    list(TRANSFORM arg_EXPORTS PREPEND "--keep-global-symbol=" OUTPUT_VARIABLE globals)
    add_custom_command(OUTPUT "${object}"
        COMMAND "${CMAKE_LINKER}" -r ${roots} -o "${object}.merged" ${arg_INPUTS}
        COMMAND "${CMAKE_OBJCOPY}" ${globals} ${arg_OPTIONS}
                --remove-section=.group --remove-section=.llvmbc --remove-section=.llvmcmd
                "${object}.merged" "${object}"
        BYPRODUCTS "${object}.merged"
        DEPENDS ${arg_INPUTS}
        COMMENT "Merging Ferry into one object"
        VERBATIM)
endfunction()

set(object "${PROJECT_BINARY_DIR}/ggml-ferry.o")
_ferry_merge("${object}" EXPORTS ${exports} INPUTS "$<TARGET_OBJECTS:ferry-attach>" "${ferry_archive}")
add_custom_target(ferry-object DEPENDS "${object}")
add_dependencies(ferry-object ferry-attach ferry-cargo)
set_target_properties(ferry-object PROPERTIES FERRY_OBJECT "${object}" FERRY_EXPORTS "${exports}")
