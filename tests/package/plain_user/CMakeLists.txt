# A user of an installed ggml, whose build knows nothing of Ferry. Only the header is given, for the example's source.
cmake_minimum_required(VERSION 3.21)
project(plain-user LANGUAGES C CXX)

find_package(ggml REQUIRED)

add_executable(engine ../../../examples/engine.c)
set_target_properties(engine PROPERTIES LINKER_LANGUAGE CXX)
target_include_directories(engine PRIVATE ../../../include)
target_link_libraries(engine PRIVATE ggml::ggml ggml::ggml-base m)
