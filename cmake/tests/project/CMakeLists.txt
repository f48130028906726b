# A user's project with ggml and Ferry built in. It enables only C++, as many do.
cmake_minimum_required(VERSION 3.21)
project(ferry-user LANGUAGES CXX)

find_package(ggml-ferry REQUIRED)
add_subdirectory("${GGML_SOURCE_DIR}" ggml)
ferry_replace(ggml-base)

set(options -Wall -Wextra -Werror)
if(MSVC)
    # By default MSVC assumes that no exception leaves a C function.
    set(options /W4 /WX /EHc-)
endif()
foreach(program IN ITEMS square race)
    add_executable(${program} ${program}.cpp)
    target_compile_features(${program} PRIVATE cxx_std_17)
    target_compile_options(${program} PRIVATE ${options})
    target_link_libraries(${program} PRIVATE ggml::ggml ggml::ferry)
endforeach()
