// Comes ahead of every source file, and makes MinGW's C headers and libc++ serve a compiler that is not MinGW's.
#pragma clang system_header

#define _UCRT

// What libc++'s own build would configure.
#define _LIBCPP_ABI_VERSION 1
#define _LIBCPP_ABI_NAMESPACE __1
#define _LIBCPP_NO_VCRUNTIME
#define _LIBCPP_DISABLE_VISIBILITY_ANNOTATIONS
#define _LIBCPP_PSTL_BACKEND_SERIAL
#define _LIBCPP_HARDENING_MODE_DEFAULT _LIBCPP_HARDENING_MODE_NONE
#define _LIBCPP_ASSERTION_SEMANTIC_DEFAULT _LIBCPP_ASSERTION_SEMANTIC_IGNORE
#define _LIBCPP_HAS_THREADS 1
#define _LIBCPP_HAS_MONOTONIC_CLOCK 1
#define _LIBCPP_HAS_FILESYSTEM 1
#define _LIBCPP_HAS_LOCALIZATION 1
#define _LIBCPP_HAS_UNICODE 1
#define _LIBCPP_HAS_WIDE_CHARACTERS 1

#ifdef __cplusplus
// libc++ must know whose C headers these are, while ggml and Ferry must take their branches for MSVC.
#define __MINGW32__
#include <__locale_dir/support/windows.h>
#ifndef _LIBCPP_BUILDING_LIBRARY
#undef __MINGW32__
#endif
#endif

// Clang's intrin.h clashes with MinGW's intrinsics, and ggml needs only SSE2 from it.
#define __INTRIN_H
#include <emmintrin.h>
