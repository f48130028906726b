// Checks, and the capture of what ggml logs and aborts with.
#include "check.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char step[256];
static char logs[GGML_LOG_LEVEL_CONT][1 << 16];

void now_trying(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(step, sizeof step, format, arguments);
    va_end(arguments);
}

static void print_context(void) {
    if (step[0]) fprintf(stderr, "while trying: %s\n", step);
    for (int level = 0; level < COUNT(logs); level++) {
        if (logs[level][0]) fprintf(stderr, "logged at level %d:\n%.2000s\n", level, logs[level]);
    }
}

void fail_at(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s:%d: ", file_name(file), line);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    print_context();
    _exit(EXIT_FAILURE);
}

void stop_case(const char *reason) {
    fprintf(stderr, "stopped: %s\n", reason);
    _exit(EXIT_STOPPED);
}

void check_equal_at(const char *file, int line, const char *what, long long actual, long long expected) {
    if (actual != expected) fail_at(file, line, "%s is %lld, expected %lld", what, actual, expected);
}

void check_text_at(const char *file, int line, const char *what, const char *actual, const char *expected) {
    if (strcmp(actual, expected)) fail_at(file, line, "%s is \"%s\", expected \"%s\"", what, actual, expected);
}

void check_floats_at(const char *file, int line, const char *what, const float *actual, const float *expected,
                     size_t n) {
    for (size_t i = 0; i < n; i++) {
        if (actual[i] != expected[i]) {
            fail_at(file, line, "wrong value: %s[%zu] is %g, expected %g", what, i, actual[i], expected[i]);
        }
    }
}

const char *file_name(const char *path) {
    const char *name = path + strlen(path);
    while (name > path && !strchr("/\\", name[-1])) name--;
    return name;
}

char *read_file(const char *path) {
    int descriptor = open(path, O_RDONLY);
    if (descriptor < 0) FAIL("cannot open %s", path);
    char *text = read_all(descriptor);
    close(descriptor);
    return text;
}

static void on_log(enum ggml_log_level level, const char *text, void *user_data UNUSED) {
    static enum ggml_log_level current;
    if (level != GGML_LOG_LEVEL_CONT) current = level;
    strncat(logs[current], text, sizeof logs[current] - strlen(logs[current]) - 1);
}

// Drops the leading "file:line: ", so that a file's name cannot pass for a cause.
static void on_abort(const char *message) {
    const char *cause = strstr(message, ": ");
    fprintf(stderr, "ggml_abort: %s\n", cause ? cause + 2 : message);
    print_context();
}

void capture_messages(void) {
    ggml_log_set(on_log, NULL);
    ggml_set_abort_callback(on_abort);
}

void forget_messages(void) {
    for (int level = 0; level < COUNT(logs); level++) logs[level][0] = '\0';
}

bool logged(enum ggml_log_level level, const char *pattern) { return matches(logs[level], pattern); }

bool printed(const char *pattern) {
    fflush(NULL);
    char *output = read_all(STDERR_FILENO);
    bool found = matches(output, pattern);
    free(output);
    return found;
}
