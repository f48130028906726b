# ferry_replace(<target>): builds Ferry into ggml's base library, in place of ggml-backend.cpp and
# ggml-alloc.c. Call it after the engine's add_subdirectory().

include("${CMAKE_CURRENT_LIST_DIR}/recognise.cmake")

function(ferry_replace base)
    if(NOT TARGET ${base})
        message(FATAL_ERROR "Ferry cannot replace ${base}: there is no such target. The build must compile ggml "
                            "from source, and ferry_replace() must come after the engine's add_subdirectory().")
    endif()
    get_target_property(imported ${base} IMPORTED)
    if(imported)
        message(FATAL_ERROR "Ferry cannot replace ${base}: it is already built. "
                            "Compile ggml from source, or preload libggml_ferry.so.")
    endif()
    # A project that calls this itself may also be configured with inject.cmake.
    get_target_property(replaced ${base} FERRY_REPLACED)
    if(replaced)
        return()
    endif()
    set_target_properties(${base} PROPERTIES FERRY_REPLACED ON)

    _ferry_remove_stock_sources(${base})
    _ferry_recognise(${base})
    _ferry_configure_shim(${base})
    _ferry_add_to(${base})
    _ferry_extend_registry(ggml)
    # From here on Ferry's functions come from the engine; the archive would be a second copy.
    set_target_properties(ggml-ferry PROPERTIES INTERFACE_LINK_LIBRARIES ${base})
    message(STATUS "Ferry replaces ggml-backend.cpp and ggml-alloc.c in ${base}")
endfunction()

function(_ferry_remove_stock_sources base)
    get_target_property(sources ${base} SOURCES)
    foreach(stock IN ITEMS ggml-backend.cpp ggml-alloc.c)
        if(NOT stock IN_LIST sources)
            message(FATAL_ERROR "Ferry cannot replace ${base}: ${stock} is not among its sources. "
                                "The target must be ggml's ggml-base.")
        endif()
        list(REMOVE_ITEM sources ${stock})
    endforeach()
    set_target_properties(${base} PROPERTIES SOURCES "${sources}")
endfunction()

# The shim must see the engine's headers as the engine does.
function(_ferry_configure_shim base)
    get_target_property(engine_dir ${base} SOURCE_DIR)
    get_directory_property(definitions DIRECTORY "${engine_dir}" COMPILE_DEFINITIONS)
    target_compile_definitions(ferry-attach PRIVATE ${definitions} "$<TARGET_PROPERTY:${base},COMPILE_DEFINITIONS>")
    target_include_directories(ferry-attach SYSTEM PRIVATE "$<TARGET_PROPERTY:${base},INCLUDE_DIRECTORIES>")
endfunction()

# The second shim is compiled as part of the registry's own source file: a static link would drop
# an object of its own, which nothing refers to.
function(_ferry_extend_registry registry)
    get_target_property(engine_dir ${registry} SOURCE_DIR)
    set(flag -include)
    if(MSVC)
        set(flag /FI)
    endif()
    set(of_source SOURCE "${engine_dir}/ggml-backend-reg.cpp" TARGET_DIRECTORY ${registry} APPEND PROPERTY)
    set_property(${of_source} COMPILE_OPTIONS "${flag}${CMAKE_CURRENT_FUNCTION_LIST_DIR}/shim/register_sim.h")
    set_property(${of_source} INCLUDE_DIRECTORIES "${engine_dir}")
endfunction()
