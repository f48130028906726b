// The header, the library and stock's two files agree on the set of functions.
#include "rig.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char *read_file(const char *path) {
    int descriptor = open(path, O_RDONLY);
    if (descriptor < 0) FAIL("cannot open %s", path);
    char *text = read_all(descriptor);
    close(descriptor);
    return text;
}

static void blank_comments(char *text) {
    while ((text = strchr(text, '/'))) {
        char *end = text[1] == '/' ? strchrnul(text, '\n') : text[1] == '*' ? strstr(text, "*/") + 2 : text + 1;
        memset(text, ' ', (size_t)(end - text));
    }
}

static char *header_without_comments(void) {
    char *header = read_file(FERRY_HEADER);
    blank_comments(header);
    return header;
}

static void check_exported(const char *name) {
    if (!matches(provider_of(name), "^libggml_ferry")) FAIL("%s comes from '%s'", name, provider_of(name));
}

FERRY_TEST(every_declared_function_comes_from_ferry) {
    char *header = header_without_comments();
    regex_t declaration;
    CHECK_EQ(regcomp(&declaration, "(ggml|ferry)_[a-z0-9_]+\\(", REG_EXTENDED), 0);
    int count = 0;
    regmatch_t match;
    for (char *rest = header; regexec(&declaration, rest, 1, &match, 0) == 0; rest += match.rm_eo, count++) {
        rest[match.rm_eo - 1] = '\0';
        check_exported(rest + match.rm_so);
    }
    CHECK(count >= 124 + 7);
    regfree(&declaration);
    free(header);
}

FERRY_TEST(every_function_of_stock_is_declared_and_replaced) {
    Dl_info core;
    CHECK(dladdr(dlsym(RTLD_DEFAULT, "ggml_init"), &core));
    void *stock = dlopen(core.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    char *header = header_without_comments(), *names = read_file(STOCK_SYMBOLS);
    int count = 0;
    for (char *name = strtok(names, "\n"); name; name = strtok(NULL, "\n"), count++) {
        char declaration[128];
        snprintf(declaration, sizeof declaration, "[ *]%s\\(", name);
        now_trying("%s", name);
        CHECK(stock && dlsym(stock, name));
        CHECK(matches(header, declaration));
        check_exported(name);
    }
    CHECK_EQ(count, 124);
    free(names);
    free(header);
    dlclose(stock);
}
