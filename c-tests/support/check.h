// Declaring cases and checking values. Every case runs in a process of its own.
//
// The same object files are linked against Ferry and against stock ggml, so a case states what it
// expects of both. Patterns are extended regular expressions, matched without regard to case.
#pragma once

#include "ggml.h"
#include "os.h"

#ifdef __cplusplus
extern "C" {
#endif

struct test_case {
    const char *file, *name;
    void (*body)(void);
    bool ferry_only;
    bool needs_ring;
    const char *stock_symptom;
    const char *abort_message;
    struct test_case *next;
};

void register_case(struct test_case *test);

#define DEFINE_CASE(name, ferry_only, needs_ring, stock_symptom, abort_message)                                        \
    static void case_##name(void);                                                                                     \
    __attribute__((constructor)) static void register_##name(void) {                                                   \
        static struct test_case test = {__FILE__,   #name,         case_##name,   ferry_only,                          \
                                        needs_ring, stock_symptom, abort_message, NULL};                               \
        register_case(&test);                                                                                          \
    }                                                                                                                  \
    static void case_##name(void)

// Passes on Ferry and on stock.
#define TEST(name) DEFINE_CASE(name, false, false, NULL, NULL)
// Passes on Ferry, and says nothing of stock.
#define FERRY_TEST(name) DEFINE_CASE(name, true, false, NULL, NULL)
// Passes on Ferry; stock must fail with output that matches `symptom`.
#define FAULT(name, symptom) DEFINE_CASE(name, false, false, symptom, NULL)
// A FAULT (or, with a NULL symptom, a TEST) that must also give a wrong value on Ferry once the
// ring is turned off. That shows that the case really provokes the race.
#define RACE(name, symptom) DEFINE_CASE(name, false, true, symptom, NULL)
// Ferry must call ggml_abort with a message that matches.
#define ABORTS(name, message) DEFINE_CASE(name, true, false, NULL, message)
// A FERRY_TEST of what only Linux has: its kernel's files, or cards that stream by default. Elsewhere it is left out.
#ifdef __linux__
#define LINUX_TEST FERRY_TEST
#else
#define LINUX_TEST(name) UNUSED static void case_##name(void)
#endif

#define UNUSED __attribute__((unused))
#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("not true: %s", #condition))
#define CHECK_EQ(actual, expected)                                                                                     \
    check_equal_at(__FILE__, __LINE__, #actual, (long long)(actual), (long long)(expected))
#define CHECK_TEXT(actual, expected) check_text_at(__FILE__, __LINE__, #actual, actual, expected)
#define CHECK_FLOATS(actual, expected, n) check_floats_at(__FILE__, __LINE__, #actual, actual, expected, n)

__attribute__((noreturn)) GGML_ATTRIBUTE_FORMAT(3, 4) void fail_at(const char *file, int line, const char *format, ...);
void check_equal_at(const char *file, int line, const char *what, long long actual, long long expected);
void check_text_at(const char *file, int line, const char *what, const char *actual, const char *expected);
void check_floats_at(const char *file, int line, const char *what, const float *actual, const float *expected,
                     size_t n);

// Ends a case that cannot go on with these devices. Its checks so far have held, and it is counted apart.
enum { EXIT_STOPPED = 78 };
__attribute__((noreturn)) void stop_case(const char *reason);

// Names the step of a loop, for the failure message.
GGML_ATTRIBUTE_FORMAT(1, 2) void now_trying(const char *format, ...);

const char *file_name(const char *path);
// The whole of a file, to be freed by the caller.
char *read_file(const char *path);

// What ggml's log callback has received: `.` in a pattern stays within a line.
void capture_messages(void);
void forget_messages(void);
bool logged(enum ggml_log_level level, const char *pattern);
// What this case has written to stdout and stderr.
bool printed(const char *pattern);

#ifdef __cplusplus
}
#endif
