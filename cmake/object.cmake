# The target ferry-object: the Rust archive and the attach shim, merged into one object file whose
# only global symbols are Ferry's exports.
#
# As one object, Ferry goes wherever ggml-base goes. A shared library exports all of it and nothing
# of Rust's. A static one holds it, installed or not, and cannot clash with another Rust library.
# No link can take a function of Ferry's and leave out the shim's constructor.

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
    # Left to the last link, GNU ld would list the ends of the stubs' section among the exports, though they are hidden.
    execute_process(COMMAND "${CMAKE_LINKER}" --version OUTPUT_VARIABLE linker)
    set(ends "")
    if(linker MATCHES "^GNU ld" AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
        set(ends "--defsym=__start_ferry_bindings=ADDR(ferry_bindings)"
                 "--defsym=__stop_ferry_bindings=ADDR(ferry_bindings)+SIZEOF(ferry_bindings)")
    endif()
    add_custom_command(OUTPUT "${object}"
        COMMAND "${CMAKE_LINKER}" -r ${roots} ${ends} -o "${object}.merged" ${arg_INPUTS}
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
set_target_properties(ferry-object PROPERTIES FERRY_OBJECT "${object}")

function(_ferry_add_to base)
    get_target_property(object ferry-object FERRY_OBJECT)
    set_source_files_properties("${object}" TARGET_DIRECTORY ${base} PROPERTIES GENERATED ON EXTERNAL_OBJECT ON)
    target_sources(${base} PRIVATE "${object}")
    target_link_libraries(${base} PRIVATE ferry-system)
    add_dependencies(${base} ferry-object)
endfunction()
