// Cases and checks for programs that have no ggml. Each case runs in a process of its own.
#pragma once

#include "ggml-ferry-vk.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_SKIPPED = 77 };

void add_case(const char *file, const char *name, void (*body)(void));

#define CASE(name)                                                                                                     \
    static void name(void);                                                                                            \
    __attribute__((constructor)) static void add_##name(void) { add_case(__FILE__, #name, name); }                     \
    static void name(void)

// What a loop is at, for the failure's message.
extern char trying[256];
#define TRYING(...) snprintf(trying, sizeof trying, __VA_ARGS__)

#define STOP(format, ...)                                                                                              \
    (printf("%s:%d: " format "\nwhile trying: %s\n", __FILE__, __LINE__, __VA_ARGS__, trying), exit(EXIT_FAILURE))
#define REQUIRE(condition) ((condition) ? (void)0 : STOP("not true: %s", #condition))
#define OK(call) GIVES(call, FERRY_VK_OK, "")
// The call returns `status`, with a message that holds `words`.
#define GIVES(call, status, words)                                                                                     \
    do {                                                                                                               \
        enum ferry_vk_status got = (call);                                                                             \
        if (got != (status) || !strstr(ferry_vk_last_error(), words))                                                  \
            STOP("%s gave %d (%s)", #call, got, ferry_vk_last_error());                                                \
    } while (0)
#define REFUSED(call, words) GIVES(call, FERRY_VK_INVALID_ARGUMENT, words)

#define LENGTH(array) (sizeof(array) / sizeof *(array))
