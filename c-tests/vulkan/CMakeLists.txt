# The Vulkan API's tests and its example, in programs that have no ggml. They need lavapipe, the validation layer,
# Vulkan's headers and glslangValidator, from FERRY_VULKAN or else from the system, and are skipped without them.
add_library(vulkan-options INTERFACE)
target_include_directories(vulkan-options INTERFACE "${FERRY_INCLUDE_DIR}" "${CMAKE_CURRENT_BINARY_DIR}")
target_compile_options(vulkan-options INTERFACE -g -O1 -Wall -Wextra -Werror)
target_compile_definitions(vulkan-options INTERFACE _GNU_SOURCE=1)
target_link_libraries(vulkan-options INTERFACE "${FERRY_LIBRARY}" ${CMAKE_DL_LIBS})

add_executable(vulkan-no-loader harness.c no_loader.c)
target_link_libraries(vulkan-no-loader PRIVATE vulkan-options)
file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/broken/libvulkan.so.1" "")
add_suites(vulkan SUITES no_loader COMMAND vulkan-no-loader
           ENVIRONMENT "LD_LIBRARY_PATH=${CMAKE_CURRENT_BINARY_DIR}/broken")

add_executable(vulkan-bench ../../benches/vulkan_routes.c)
target_link_libraries(vulkan-bench PRIVATE vulkan-options)

if(EXISTS "${FERRY_VULKAN}/complete")
    # Named outright, since a search would keep what an earlier configuration found.
    set(Vulkan_INCLUDE_DIR "${FERRY_VULKAN}/include" CACHE PATH "" FORCE)
    set(Vulkan_LIBRARY "${FERRY_VULKAN}/lib/libvulkan.so" CACHE FILEPATH "" FORCE)
    set(GLSLANG "${FERRY_VULKAN}/bin/glslangValidator" CACHE FILEPATH "" FORCE)
    set(environment "VK_LAYER_PATH=${FERRY_VULKAN}/share/vulkan/explicit_layer.d")
    if(NOT DEFINED ENV{FERRY_TEST_GPU})
        list(APPEND environment "VK_DRIVER_FILES=${LAVAPIPE_DRIVER}")
    endif()
endif()
find_package(Vulkan QUIET)
find_program(GLSLANG glslangValidator)
if(NOT Vulkan_FOUND OR NOT GLSLANG)
    add_suites(vulkan SUITES not_installed COMMAND sh -c "exit 77")
    return()
endif()

add_custom_command(OUTPUT step.spv.h DEPENDS step.comp VERBATIM
    COMMAND "${GLSLANG}" --quiet -V --vn step_spv -o step.spv.h "${CMAKE_CURRENT_SOURCE_DIR}/step.comp")
set(suites arguments failures order random routes)
list(TRANSFORM suites APPEND .c OUTPUT_VARIABLE sources)
add_executable(vulkan-tests harness.c rig.c step.spv.h ${sources}
               ../mock/failures.c ../mock/vulkan/driver.c ../mock/vulkan/validation.c)
target_include_directories(vulkan-tests PRIVATE .)
target_link_libraries(vulkan-tests PRIVATE vulkan-options Vulkan::Vulkan)
add_suites(vulkan SUITES ${suites} COMMAND $<TARGET_FILE:vulkan-tests> ENVIRONMENT ${environment})

add_subdirectory(../../examples/vulkan example)
target_link_libraries(vulkan-example PRIVATE vulkan-options)
add_test(NAME vulkan.example COMMAND vulkan-example)
set_tests_properties(vulkan.example PROPERTIES LABELS vulkan
    FAIL_REGULAR_EXPRESSION "Validation (Error|Warning)" SKIP_REGULAR_EXPRESSION "INCOMPATIBLE_DRIVER"
    ENVIRONMENT "${environment};VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation;VK_LAYER_VALIDATE_SYNC=1;VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC=1")

configure_file(header.c header.cpp COPYONLY)
foreach(ferry_first 0 1)
    add_library(vulkan-header-${ferry_first} OBJECT header.c "${CMAKE_CURRENT_BINARY_DIR}/header.cpp")
    target_compile_definitions(vulkan-header-${ferry_first} PRIVATE FERRY_FIRST=${ferry_first})
    target_link_libraries(vulkan-header-${ferry_first} PRIVATE c-tests-options Vulkan::Vulkan)
endforeach()
