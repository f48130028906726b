// Starts the definition of a function that runs as its library or program is loaded.
//
// FERRY_AT_LOAD runs among the engine's static initializers. Those may already call ggml, so FERRY_FIRST_AT_LOAD runs
// ahead of them, by `rank`: 1 or 2.

#pragma once

#ifdef _MSC_VER

#ifdef __cplusplus
#define FERRY_C_LINKAGE extern "C"
#else
#define FERRY_C_LINKAGE
#endif

// The C runtime calls the pointers in these sections in the order of their names; XCU is that of initializers. An
// optimizing linker drops a pointer that it is not asked for.
#define FERRY_IN_SECTION(name, place)                                                                                  \
    static void name(void);                                                                                            \
    __pragma(section(place, read))                                                                                     \
    __pragma(comment(linker, "/INCLUDE:" #name "_at_load"))                                                            \
    FERRY_C_LINKAGE __declspec(allocate(place)) void (*const name##_at_load)(void) = name;                             \
    static void name(void)

#define FERRY_SECTION_1 ".CRT$XCT1"
#define FERRY_SECTION_2 ".CRT$XCT2"
#define FERRY_FIRST_AT_LOAD(name, rank) FERRY_IN_SECTION(name, FERRY_SECTION_##rank)
#define FERRY_AT_LOAD(name) FERRY_IN_SECTION(name, ".CRT$XCU")

#else

// 101 is the earliest priority open to programs.
#define FERRY_FIRST_AT_LOAD(name, rank) __attribute__((constructor(100 + rank))) static void name(void)
#define FERRY_AT_LOAD(name) __attribute__((constructor)) static void name(void)

#endif
