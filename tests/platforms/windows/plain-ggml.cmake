# For `cmake -C`: the ggml that is quickest to build.
set(CMAKE_BUILD_TYPE None CACHE STRING "")
foreach(option IN ITEMS NATIVE OPENMP LLAMAFILE CPU_REPACK SSE42 AVX AVX2 BMI2 FMA F16C CCACHE)
    set(GGML_${option} OFF CACHE BOOL "")
endforeach()
# For later versions of Windows, ggml's CPU backend uses a structure that Debian's MinGW lacks.
set(CMAKE_C_FLAGS -D_WIN32_WINNT=0x0601 CACHE STRING "")
