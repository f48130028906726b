// The header, the library and stock's two files agree on the set of functions.
#include "rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void blank_comments(char *text) {
    while ((text = strchr(text, '/'))) {
        char *end = text[1] == '/' ? text + strcspn(text, "\n") : text[1] == '*' ? strstr(text, "*/") + 2 : text + 1;
        memset(text, ' ', (size_t)(end - text));
    }
}

static char *header_without_comments(void) {
    char *header = read_file(FERRY_HEADER);
    blank_comments(header);
    return header;
}

static void check_exported(const char *name) {
    if (!matches(provider_of(name), "^(lib)?ggml_ferry")) FAIL("%s comes from '%s'", name, provider_of(name));
}

FERRY_TEST(every_declared_function_comes_from_ferry) {
    char *header = header_without_comments();
    int count = 0;
    for (char *word = header; *word; word++) {
        char *name = word;
        word += strspn(word, "abcdefghijklmnopqrstuvwxyz0123456789_");
        if (!*word) break;
        if (*word != '(' || (strncmp(name, "ggml_", 5) && strncmp(name, "ferry_", 6))) continue;
        *word = '\0';
        check_exported(name);
        count++;
    }
    CHECK(count >= 124 + 7);
    free(header);
}

FERRY_TEST(every_function_of_stock_is_declared_and_replaced) {
    char *header = header_without_comments(), *names = read_file(STOCK_SYMBOLS);
    int count = 0;
    for (char *name = strtok(names, "\n"); name; name = strtok(NULL, "\n"), count++) {
        char declaration[128];
        snprintf(declaration, sizeof declaration, "[ *]%s\\(", name);
        now_trying("%s", name);
        CHECK(stock_exports(name));
        CHECK(matches(header, declaration));
        check_exported(name);
    }
    CHECK_EQ(count, 124);
    free(names);
    free(header);
}
