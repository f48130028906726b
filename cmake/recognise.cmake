# Finds, at configure time, the row of layouts.cmake that an engine's headers fit.

# _ferry_recognise(<ggml-base target> <result>): stops with the reason, or gives the markers of the engine's row.
function(_ferry_recognise base result)
    get_target_property(engine_dir ${base} SOURCE_DIR)
    _ferry_read_declarations("${engine_dir}" declared)

    # Set by _ferry_layout: `markers` on a fit, and otherwise what each row found amiss.
    set(markers)
    set(misfits)
    include("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/layouts.cmake")
    if(NOT markers)
        list(JOIN misfits "\n " misfits)
        message(FATAL_ERROR "Ferry does not know the layout of the ggml in ${engine_dir}:\n ${misfits}\n"
                            "docs/engines.md says how to add a layout.")
    endif()

    # Such a function would get an object of Ferry's, and has no body once the two files are gone.
    get_target_property(replaced ferry-object FERRY_EXPORTS)
    list(FILTER declared INCLUDE REGEX "^ggml_(backend_sched|gallocr)_")
    list(REMOVE_ITEM declared ${replaced})
    if(declared)
        list(JOIN declared ", " declared)
        message(FATAL_ERROR "The ggml in ${engine_dir} has ${declared}, which Ferry does not replace.")
    endif()
    set(${result} ${markers} PARENT_SCOPE)
endfunction()

# The names of the functions that the engine's headers export.
function(_ferry_read_declarations engine_dir result)
    set(names)
    foreach(header IN ITEMS ../include/ggml.h ../include/ggml-alloc.h ../include/ggml-backend.h ggml-backend-impl.h)
        set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${engine_dir}/${header}")
        file(READ "${engine_dir}/${header}" text)
        string(REGEX MATCHALL "GGML_API[^(;]*\\(" declarations "${text}")
        list(TRANSFORM declarations REPLACE ".*[^a-z0-9_]([a-z0-9_]+) *\\($" "\\1")
        list(APPEND names ${declarations})
    endforeach()
    set(${result} ${names} PARENT_SCOPE)
endfunction()

# One row of layouts.cmake, which _ferry_recognise includes.
function(_ferry_layout name)
    if(markers)
        return()
    endif()
    string(MAKE_C_IDENTIFIER "LAYOUT_${name}" row)
    set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
    try_compile(FERRY_LAYOUT_FITS "${CMAKE_BINARY_DIR}/CMakeFiles/ferry-layout"
        SOURCES "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/shim/layout.c"
        CMAKE_FLAGS "-DINCLUDE_DIRECTORIES=${engine_dir};${engine_dir}/../include"
        COMPILE_DEFINITIONS -D${row}
        C_STANDARD 11
        OUTPUT_VARIABLE output)
    set(lacking ${ARGN})
    list(REMOVE_ITEM lacking ${declared})

    if(FERRY_LAYOUT_FITS AND NOT lacking)
        message(STATUS "Ferry knows this ggml: it has the layout of ${name}")
        set(markers ${ARGN} PARENT_SCOPE)
        return()
    elseif(FERRY_LAYOUT_FITS)
        list(JOIN lacking ", " amiss)
        set(amiss "it lacks ${amiss}")
    else()
        string(REGEX MATCHALL "differs: [a-zA-Z0-9_ ]+" amiss "${output}")
        list(TRANSFORM amiss REPLACE "differs: " "")
        list(REMOVE_DUPLICATES amiss)
        if(amiss)
            list(JOIN amiss ", " amiss)
            set(amiss "it differs in ${amiss}")
        else()
            string(REGEX MATCH "error[^\n;]*" amiss "${output}")
        endif()
    endif()
    set(misfits ${misfits} "not that of ${name}: ${amiss}" PARENT_SCOPE)
endfunction()
