# The scheduler's cases with real backends in the mock's place (see real.h). Tests carry the labels simulated, habits
# (the simulated device at its strictest) and lavapipe (ggml-vulkan), which is skipped without FERRY_VULKAN and:
#   FERRY_OLDER  the folder that `scripts/setup prebuilt` fills
set(fixed_suites scheduler callbacks races blocking_calls writes replanning two_schedulers discarded_graphs window)
set(random_suites ring prepare_inputs differential)
set(suites ${fixed_suites} ${random_suites})
list(TRANSFORM suites REPLACE ".+" "../cases/\\0.c" OUTPUT_VARIABLE cases)
list(APPEND suites uploads)
list(APPEND cases uploads.c)
set_source_files_properties(${cases} PROPERTIES COMPILE_DEFINITIONS "mock=(*mock_in_a_case())")
set_source_files_properties(../support/random_graph.c PROPERTIES COMPILE_DEFINITIONS ggml_transpose=transposed_copy)
set(support main check os/linux random_graph rig trial workload)
list(TRANSFORM support REPLACE ".+" "../support/\\0.c")

function(add_backend_program name)
    cmake_parse_arguments(arg "" "LIBRARY_DIR" "SOURCES;HEADERS;LIBRARIES" ${ARGN})
    add_executable(${name} real.c ${arg_SOURCES} ${cases} ${support})
    target_include_directories(${name} SYSTEM BEFORE PRIVATE ${arg_HEADERS})
    target_compile_definitions(${name} PRIVATE ON_STOCK=0 ON_REAL_DEVICES=1)
    target_link_directories(${name} PRIVATE "${arg_LIBRARY_DIR}")
    target_link_options(${name} PRIVATE LINKER:--no-as-needed LINKER:--allow-shlib-undefined)
    target_link_libraries(${name} PRIVATE c-tests-options "${FERRY_LIBRARY}" ${arg_LIBRARIES} ggml-cpu ggml-base
                          ${CMAKE_DL_LIBS} m)
endfunction()

add_backend_program(c-tests-simulated SOURCES simulated.c habits.c failed_pinning.c
                    LIBRARY_DIR "${GGML_LIBRARY_DIR}" LIBRARIES ggml)
set(command COMMAND c-tests-simulated)
add_suites(simulated SUITES habits failed_pinning ${suites} ${command} ENVIRONMENT FERRY_TEST_SEEDS=1-50)
set(others ${suites})
list(REMOVE_ITEM others callbacks window)
add_suites(habits SUITES ${others} ${command} ENVIRONMENT FERRY_TEST_SEEDS=1-50 FERRY_SIM_HABITS=all)
# One of these callbacks itself queues a read of host memory, which the `cuda` habit forbids.
add_suites(habits SUITES callbacks ${command} ENVIRONMENT FERRY_SIM_HABITS=cann,opencl,rpc,sycl,vulkan)
# No graph is held on a device with the `opencl` habit.
add_suites(habits SUITES window ${command} ENVIRONMENT FERRY_SIM_HABITS=cann,cuda,rpc,sycl,vulkan)

set(prebuilt "${FERRY_OLDER}/llama-0.12")
if(NOT EXISTS "${FERRY_VULKAN}/complete" OR NOT EXISTS "${prebuilt}/complete")
    add_suites(lavapipe SUITES not_installed COMMAND sh -c "exit 77")
    return()
endif()
# The package has no private headers. ggml 0.13's describe the same layout.
add_backend_program(c-tests-lavapipe SOURCES lavapipe.c LIBRARY_DIR "${prebuilt}/lib" LIBRARIES ggml-vulkan
                    HEADERS "${prebuilt}/include" "${FERRY_OLDER}/whisper-0.13/source/ggml/src")
set(command COMMAND $<TARGET_FILE:c-tests-lavapipe> ENVIRONMENT "VK_DRIVER_FILES=${LAVAPIPE_DRIVER}")
add_suites(lavapipe SUITES ${fixed_suites} uploads ${command})
# In this version ggml-vulkan's optimizer can swap a write through a view with a read of the same bytes.
add_suites(lavapipe SUITES ${random_suites} ${command} FERRY_TEST_SEEDS=1-50 GGML_VK_DISABLE_GRAPH_OPTIMIZE=1)
