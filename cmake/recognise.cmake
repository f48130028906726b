# Asks of an engine's source, at configure time, what a preloaded Ferry asks of its stock library.

# _ferry_recognise(<ggml-base target>): stops with the reason, or gives the answers to the attach shim.
function(_ferry_recognise base)
    get_target_property(engine_dir ${base} SOURCE_DIR)
    _ferry_read_source(headers ../include/ggml.h ../include/ggml-alloc.h ../include/ggml-backend.h
                       ggml-backend-impl.h ggml-impl.h)
    _ferry_check_layout("${headers}")

    string(REGEX MATCHALL "GGML_API[^(;]*\\(" declared "${headers}")
    list(TRANSFORM declared REPLACE ".*[^a-z0-9_]([a-z0-9_]+) *\\($" "\\1")
    # Such a function would get an object of Ferry's, and has no body once the two files are gone.
    get_target_property(replaced ferry-attach FERRY_EXPORTS)
    set(missed ${declared})
    list(FILTER missed INCLUDE REGEX "^ggml_(backend_sched|gallocr)_")
    list(REMOVE_ITEM missed ${replaced})
    if(missed)
        list(JOIN missed ", " missed)
        message(FATAL_ERROR "The ggml in ${engine_dir} has ${missed}, which Ferry does not replace.")
    endif()

    set(optional ${declared})
    list(FILTER optional INCLUDE REGEX "^ggml_(sleep|sigmoid_back|backend_(sched_set_copy_callback|buf(fer|t)_is_meta|\
meta_(buffer_set_usage|alloc_ctx_tensors_from_buft)))$")
    list(TRANSFORM optional REPLACE "(.+)" "ATTACH(\\1),")
    list(JOIN optional " " optional)

    _ferry_read_source(stock ggml-alloc.c ggml-backend.cpp)
    _ferry_read_ops(in_place ggml_op_can_inplace "case ")
    _ferry_read_ops(apart ggml_backend_sched_backend_id_from_cur "op != ")
    set(expanding "((void) op, true)")
    if(ggml_op_alloc_size_may_expand IN_LIST declared)
        _ferry_read_ops(expanding ggml_op_alloc_size_may_expand "case ")
    endif()

    get_target_property(folder ferry-attach BINARY_DIR)
    file(CONFIGURE OUTPUT "${folder}/answers.h" @ONLY CONTENT [[
#define FERRY_OPTIONAL_FUNCTIONS @optional@ (void) 0;
#define FERRY_IN_PLACE_OPS @in_place@
#define FERRY_OPS_APART_FROM_WEIGHTS @apart@
#define FERRY_EXPANDING_OPS @expanding@
]])
    target_compile_definitions(ferry-attach PRIVATE "FERRY_ANSWERS=\"${folder}/answers.h\"")
    message(STATUS "Ferry knows this ggml")
endfunction()

# The text of some files in the caller's engine_dir, without its line comments.
function(_ferry_read_source result)
    set(all "")
    foreach(file IN LISTS ARGN)
        set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${engine_dir}/${file}")
        file(READ "${engine_dir}/${file}" text)
        string(APPEND all "${text}")
    endforeach()
    string(REGEX REPLACE "//[^\n]*" "" all "${all}")
    set(${result} "${all}" PARENT_SCOPE)
endfunction()

# A C condition on `op`: whether it is one of those that follow `lead` in a function of the caller's stock.
function(_ferry_read_ops result function lead)
    string(REGEX MATCH "\n[a-z][a-z ]* ${function}\\(.*" body "${stock}")
    string(FIND "${body}" "\n}" end)
    string(SUBSTRING "${body}" 0 ${end} body)
    string(REGEX MATCHALL "${lead}GGML_OP_[A-Z0-9_]+" ops "${body}")
    if(NOT ops)
        message(FATAL_ERROR "Ferry does not know the ggml in ${engine_dir}: it finds no list of ops in ${function}.")
    endif()
    list(TRANSFORM ops REPLACE "^${lead}" "op == ")
    list(JOIN ops " || " ops)
    set(${result} "${ops}" PARENT_SCOPE)
endfunction()

# Compiles shim/layout.c for the parts that the headers have.
function(_ferry_check_layout headers)
    set(parts ROWS BUFFER_TYPE_LISTS BUFFER_LISTS GRAPH_UID META COMPUTE_FLAG)
    set(signs "*set_tensor_2d" "*alloc_buffer_n" "*set_tensor_n" " uid" DEVICE_TYPE_META TENSOR_FLAG_COMPUTE)
    set(definitions)
    foreach(part sign IN ZIP_LISTS parts signs)
        string(FIND "${headers}" "${sign}" position)
        if(position EQUAL -1)
            list(APPEND definitions -DHAS_${part}=0)
        else()
            list(APPEND definitions -DHAS_${part}=1)
        endif()
    endforeach()

    set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
    try_compile(FERRY_LAYOUT_FITS "${CMAKE_BINARY_DIR}/CMakeFiles/ferry-layout"
        SOURCES "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/shim/layout.c"
        CMAKE_FLAGS "-DINCLUDE_DIRECTORIES=${engine_dir};${engine_dir}/../include"
        COMPILE_DEFINITIONS ${definitions}
        C_STANDARD 11
        OUTPUT_VARIABLE output)
    if(FERRY_LAYOUT_FITS)
        return()
    endif()
    string(REGEX MATCHALL "differs: [a-zA-Z0-9_ ]+" amiss "${output}")
    list(TRANSFORM amiss REPLACE "differs: " "")
    list(REMOVE_DUPLICATES amiss)
    if(amiss)
        list(JOIN amiss ", " amiss)
        set(amiss "it differs in ${amiss}")
    else()
        string(REGEX MATCH "error[^\n;]*" amiss "${output}")
    endif()
    message(FATAL_ERROR "Ferry does not know the layout of the ggml in ${engine_dir}: ${amiss}.\n"
                        "docs/engines.md says how to add a layout.")
endfunction()
