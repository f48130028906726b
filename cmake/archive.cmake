# Windows's linkers cannot merge objects as object.cmake does. There ggml-base gets the attach shim as one of
# its objects, and is linked to the Rust archive.

# Imported, so that a user's install(EXPORT) does not ask for it.
add_library(ferry-archive STATIC IMPORTED GLOBAL)
set_target_properties(ferry-archive PROPERTIES IMPORTED_LOCATION "${ferry_archive}")
target_link_libraries(ferry-archive INTERFACE ferry-system)
add_dependencies(ferry-archive ferry-cargo)

function(_ferry_add_to base)
    target_sources(${base} PRIVATE "$<TARGET_OBJECTS:ferry-attach>")
    target_link_libraries(${base} PRIVATE ferry-archive)
    get_target_property(runtime ${base} MSVC_RUNTIME_LIBRARY)
    if(runtime)
        set_target_properties(ferry-attach PROPERTIES MSVC_RUNTIME_LIBRARY "${runtime}")
    endif()

    get_target_property(type ${base} TYPE)
    if(type STREQUAL "SHARED_LIBRARY")
        _ferry_export_from(${base})
    elseif(MINGW)
        target_link_options(${base} INTERFACE LINKER:--undefined=ferry_attach_shim)
    else()
        target_link_options(${base} INTERFACE LINKER:/INCLUDE:ferry_attach_shim)
    endif()
endfunction()

# Adds Ferry's functions, and nothing of Rust's, to what a DLL exports.
function(_ferry_export_from base)
    get_target_property(exports ferry-attach FERRY_EXPORTS)
    get_target_property(folder ferry-attach BINARY_DIR)
    list(JOIN exports "\n" exports)
    file(CONFIGURE OUTPUT "${folder}/exports.def" CONTENT "EXPORTS\n${exports}\n")
    target_sources(${base} PRIVATE "${folder}/exports.def")
    # With MinGW ggml marks no export, and relies on a default that a list of exports turns off.
    if(MINGW)
        target_link_options(${base} PRIVATE
            LINKER:--export-all-symbols "LINKER:--exclude-libs=$<TARGET_FILE_NAME:ferry-archive>")
    endif()
endfunction()
