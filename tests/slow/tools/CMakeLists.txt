# llama-server, llama-imatrix, ggml-rpc-server and the RPC backend, linked to the stock build.
# Turning them on in that build would recompile all of it. None of them holds a kernel, so they are
# built without optimisation.
cmake_minimum_required(VERSION 3.21)
project(tools C CXX)

set(ENGINE "" CACHE PATH "llama.cpp's source")
set(STOCK "" CACHE PATH "A shared build of it that includes llama-common")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
add_compile_definitions(NDEBUG)
# Unoptimised copies of inline functions must not take the place of the libraries' own.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fvisibility-inlines-hidden>)
include_directories("${ENGINE}/ggml/include")
link_directories("${STOCK}/bin")

add_library(common INTERFACE)
target_compile_definitions(common INTERFACE LLAMA_SUBPROCESS)
target_include_directories(common INTERFACE "${ENGINE}/include" "${ENGINE}/common" "${ENGINE}/vendor")
target_link_libraries(common INTERFACE
    llama-common "${STOCK}/common/libllama-common-base.a" llama ggml ggml-base pthread ${CMAKE_DL_LIBS})

add_executable(llama-imatrix "${ENGINE}/tools/imatrix/imatrix.cpp")
target_link_libraries(llama-imatrix PRIVATE common)

# A backend that ggml loads at run time.
set(rpc "${ENGINE}/ggml/src/ggml-rpc")
add_library(ggml-rpc MODULE "${rpc}/ggml-rpc.cpp" "${rpc}/log.cpp" "${rpc}/transport.cpp")
target_compile_definitions(ggml-rpc PRIVATE GGML_BACKEND_DL GGML_BACKEND_SHARED GGML_BACKEND_BUILD)
target_include_directories(ggml-rpc PRIVATE "${ENGINE}/ggml/src")
target_link_libraries(ggml-rpc PRIVATE ggml-base pthread)

add_executable(ggml-rpc-server "${ENGINE}/tools/rpc/rpc-server.cpp")
target_link_libraries(ggml-rpc-server PRIVATE ggml ggml-base pthread)

# The server does not link without the multimodal library and its hashes.
set(hash "${ENGINE}/vendor/hash")
file(GLOB hashes "${hash}/hash.cpp" "${hash}/*/*.c")
set_source_files_properties("${hash}/sha1/sha1.c" PROPERTIES LANGUAGE CXX)
file(GLOB core "${ENGINE}/tools/mtmd/mtmd*.cpp")
list(FILTER core EXCLUDE REGEX "mtmd-(cli|helper-video-ffmpeg).cpp$")
file(GLOB models "${ENGINE}/tools/mtmd/models/*.cpp")
add_library(mtmd STATIC ${core} ${models} ${hashes})
set_target_properties(mtmd PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(${core} ${hashes} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(mtmd PUBLIC "${ENGINE}/tools/mtmd" PRIVATE "${hash}")
target_link_libraries(mtmd PRIVATE common)

# With nothing to build or download, the engine's script writes an empty web interface.
add_custom_command(OUTPUT ui.cpp ui.h
    COMMAND "${CMAKE_COMMAND}" -DBUILD_UI=OFF -DHF_ENABLED=OFF "-DLLAMA_SOURCE_DIR=${ENGINE}"
            "-DUI_SOURCE_DIR=${ENGINE}/ui/apps/chat" "-DUI_BINARY_DIR=${PROJECT_BINARY_DIR}"
            -P "${ENGINE}/scripts/ui-assets.cmake"
    VERBATIM)
file(GLOB server "${ENGINE}/tools/server/*.cpp")
add_executable(llama-server ${server} ui.cpp)
target_include_directories(llama-server PRIVATE "${ENGINE}" "${PROJECT_BINARY_DIR}")
target_precompile_headers(llama-server PRIVATE "${ENGINE}/tools/server/server-common.h")
target_link_libraries(llama-server PRIVATE mtmd common)
