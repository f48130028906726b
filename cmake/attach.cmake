# The target ferry-attach: the shim that tells Ferry about its engine. Its property FERRY_EXPORTS lists the
# functions that ggml-base gets from Ferry.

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
set_target_properties(ferry-attach PROPERTIES FERRY_EXPORTS "${exports}")
