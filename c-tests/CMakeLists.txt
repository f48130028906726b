# The C suite. Configure it alone, or add_subdirectory it, with:
#   GGML_SOURCE_DIR   llama.cpp's ggml/ directory
#   GGML_LIBRARY_DIR  the directory of an unmodified libggml-base.so and libggml-cpu.so
#   FERRY_LIBRARY     the path of libggml_ferry.so
# and, for the tests that need them:
#   FERRY_VULKAN           the folder that `scripts/setup vulkan` fills
#   FERRY_FUZZING_LIBRARY  libggml_ferry.so with the feature `fuzzing`
# On Windows the two libraries are named by their import libraries, and their DLLs must be on the path.
# Tests carry the labels ferry, stock and valgrind; those of `scripts/test quick` also carry quick.
cmake_minimum_required(VERSION 3.16)
project(ggml-ferry-c-tests LANGUAGES C CXX)
enable_testing()

foreach(variable GGML_SOURCE_DIR GGML_LIBRARY_DIR FERRY_LIBRARY)
    if(NOT ${variable})
        message(FATAL_ERROR "Set -D${variable}=...; the top of ${CMAKE_CURRENT_LIST_FILE} says to what")
    endif()
    get_filename_component(${variable} "${${variable}}" ABSOLUTE)
endforeach()
set(FERRY_INCLUDE_DIR "${CMAKE_CURRENT_SOURCE_DIR}/../include" CACHE PATH "The directory of ggml-ferry.h")
find_library(STOCK_GGML_BASE ggml-base PATHS "${GGML_LIBRARY_DIR}" NO_DEFAULT_PATH REQUIRED)
find_library(STOCK_GGML_CPU ggml-cpu PATHS "${GGML_LIBRARY_DIR}" NO_DEFAULT_PATH REQUIRED)
find_program(VALGRIND valgrind)
file(GLOB LAVAPIPE_DRIVER "${FERRY_VULKAN}/share/vulkan/icd.d/lvp_icd*.json")

# These call nothing that stock lacks, so the same objects run on both.
set(shared_suites buffers transfers devices allocators graph_copy scheduler callbacks
                  races blocking_calls writes replanning kept_graphs kept_layouts unflagged_results chunks costs
                  pinned_writes two_schedulers differential)
# Not for valgrind: it replaces malloc, cannot run every instruction of ggml's CPU kernels, and is slow to fork.
set(native_suites heap real_cpu sanitizer_mutation sanitizer_memory trace_and_fork window_auto)
# Every other file in cases/ runs on Ferry alone.
file(GLOB ferry_suites CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/cases" cases/*.c cases/*.cpp)
list(TRANSFORM ferry_suites REPLACE "\\.c(pp)?$" "")
list(REMOVE_ITEM ferry_suites ${shared_suites} ${native_suites})

if(WIN32)
    # These are left out, and so is each LINUX_TEST. cases/windows has what takes their place.
    list(REMOVE_ITEM native_suites
        heap            # replaces glibc's malloc
        trace_and_fork  # fork, signals, pipes and rlimits
        window_auto)    # no card holds graphs by default
    list(APPEND ferry_suites windows)
    set(system_sources mock/os/windows.c support/os/windows.c support/os/windows_regex.cpp)
    # Ferry looks the drivers' doubles up by name. The stack is as large as Linux's.
    set(link_options LINKER:--export-all-symbols LINKER:--stack=8388608)
    set(system_libraries pthread)
else()
    set(system_sources mock/os/linux.c support/os/linux.c)
    # Ferry looks the calls of mock/driver.c, mock/hip.c and cases/sycl.c up by name.
    set(link_options LINKER:--no-as-needed LINKER:--export-dynamic-symbol=cu* LINKER:--export-dynamic-symbol=hip*
                     LINKER:--export-dynamic-symbol=_ZN*4sycl*)
    set(system_libraries ${CMAKE_DL_LIBS} m)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 17)
add_library(c-tests-options INTERFACE)
target_include_directories(c-tests-options SYSTEM INTERFACE "${GGML_SOURCE_DIR}/include" "${GGML_SOURCE_DIR}/src")
target_include_directories(c-tests-options INTERFACE support mock "${FERRY_INCLUDE_DIR}")
# -fexceptions lets an exception that is thrown inside the mock unwind through C frames.
target_compile_options(c-tests-options INTERFACE -g -Wall -Wextra -Werror -fexceptions)
target_compile_definitions(c-tests-options INTERFACE _GNU_SOURCE=1
    FERRY_HEADER="${FERRY_INCLUDE_DIR}/ggml-ferry.h"
    STOCK_SYMBOLS="${CMAKE_CURRENT_SOURCE_DIR}/stock-symbols.txt")

function(suite_sources out)
    set(sources)
    foreach(suite ${ARGN})
        file(GLOB source cases/${suite}.c cases/${suite}.cpp cases/windows/${suite}.c)
        list(APPEND sources ${source})
    endforeach()
    set(${out} ${sources} PARENT_SCOPE)
endfunction()

function(add_objects name)
    add_library(${name} OBJECT ${ARGN})
    target_link_libraries(${name} PRIVATE c-tests-options)
endfunction()

# The order of LIBRARIES decides whose symbols win; main.c checks the outcome.
function(add_program name)
    cmake_parse_arguments(arg "" "ON_STOCK" "SUITES;LIBRARIES" ${ARGN})
    suite_sources(sources ${arg_SUITES})
    add_executable(${name} support/main.c ${sources})
    target_compile_definitions(${name} PRIVATE ON_STOCK=${arg_ON_STOCK})
    target_link_options(${name} PRIVATE ${link_options})
    target_link_libraries(${name} PRIVATE c-tests-options c-tests-support ${arg_LIBRARIES}
                          "${STOCK_GGML_BASE}" ${system_libraries})
endfunction()

add_objects(c-tests-support
    mock/backend.c mock/device.c mock/driver.c mock/graph.c mock/kernels.c mock/memory.c mock/queue.c
    mock/failures.c mock/hip.c mock/registrations.c mock/sharing.c ${system_sources}
    support/check.c support/random_graph.c support/rig.c support/trial.c support/workload.c)
suite_sources(shared_sources ${shared_suites})
add_objects(c-tests-shared ${shared_sources})

add_program(c-tests-ferry ON_STOCK 0 SUITES ${ferry_suites} LIBRARIES c-tests-shared "${FERRY_LIBRARY}")
target_sources(c-tests-ferry PRIVATE support/calls.c support/model.c support/reports.c support/routes.c)
add_program(c-tests-native ON_STOCK 0 SUITES ${native_suites} LIBRARIES "${FERRY_LIBRARY}" "${STOCK_GGML_CPU}")
target_sources(c-tests-native PRIVATE support/reports.c)
add_program(c-tests-stock ON_STOCK 1 LIBRARIES c-tests-shared)

function(add_suites label)
    cmake_parse_arguments(arg "" "" "SUITES;COMMAND;ENVIRONMENT" ${ARGN})
    foreach(suite ${arg_SUITES})
        add_test(NAME ${label}.${suite} COMMAND ${arg_COMMAND} ${suite})
        set_tests_properties(${label}.${suite} PROPERTIES LABELS ${label} SKIP_RETURN_CODE 77 TIMEOUT 1200
                             ENVIRONMENT "${arg_ENVIRONMENT}")
    endforeach()
endfunction()

add_suites(ferry SUITES ${shared_suites} ${ferry_suites} COMMAND c-tests-ferry)
add_suites(ferry SUITES ${native_suites} COMMAND c-tests-native)
add_suites(stock SUITES ${shared_suites} COMMAND c-tests-stock)

if(WIN32)
    # Each mutant is a process, which is slow to start there.
    set_tests_properties(ferry.sanitizer_mutation PROPERTIES ENVIRONMENT FERRY_TEST_SEEDS=1-2)
    # With the debug build of Ferry, the full number takes many minutes.
    set_source_files_properties(cases/sanitizer_memory.c PROPERTIES COMPILE_DEFINITIONS SUBMISSIONS=16000)
endif()

set(quick_tests ${shared_suites} ${ferry_suites})
list(REMOVE_ITEM quick_tests driver_failures optional_memory)
list(TRANSFORM quick_tests PREPEND ferry.)
set_property(TEST ${quick_tests} APPEND PROPERTY LABELS quick)

# The header, as C and as C++, before and after ggml's own.
configure_file(header.c header.cpp COPYONLY)
foreach(ferry_first 0 1)
    foreach(source header.c "${CMAKE_CURRENT_BINARY_DIR}/header.cpp")
        get_filename_component(extension "${source}" LAST_EXT)
        string(REPLACE "." "header-" name "${extension}-${ferry_first}")
        add_executable(c-tests-${name} "${source}")
        target_compile_definitions(c-tests-${name} PRIVATE FERRY_FIRST=${ferry_first})
        target_link_options(c-tests-${name} PRIVATE ${link_options})
        target_link_libraries(c-tests-${name} PRIVATE c-tests-options "${FERRY_LIBRARY}" "${STOCK_GGML_BASE}")
        add_test(NAME ferry.${name} COMMAND c-tests-${name})
        set_tests_properties(ferry.${name} PROPERTIES LABELS ferry)
    endforeach()
endforeach()

# The rest needs valgrind, fork or lavapipe.
if(WIN32)
    return()
endif()

if(VALGRIND)
    # Every misuse case aborts, which leaves valgrind no exit status to report through. The others would take minutes.
    set(checked_suites ${shared_suites} ${ferry_suites})
    list(REMOVE_ITEM checked_suites misuse ring_memory driver_failures)
    add_suites(valgrind SUITES ${checked_suites} ENVIRONMENT FERRY_TEST_SEEDS=1-100
        COMMAND "${VALGRIND}" --quiet --error-exitcode=99 --leak-check=full
                --show-leak-kinds=definite,indirect --errors-for-leak-kinds=definite,indirect
                "--suppressions=${CMAKE_CURRENT_SOURCE_DIR}/valgrind.supp"
                $<TARGET_FILE:c-tests-ferry>)
else()
    add_suites(valgrind SUITES not_installed COMMAND sh -c "exit 77")
endif()

# A folder with a CMakeLists.txt is a suite with programs of its own.
file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(folder ${folders})
    get_filename_component(folder "${folder}" DIRECTORY)
    add_subdirectory("${folder}")
endforeach()
