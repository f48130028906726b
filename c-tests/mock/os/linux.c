#include "system.h"
#include "check.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static struct file {
    const char *path;
    bool exists;
    char text[128];
} files[8];

// The entry for `path`, or else the first free one.
static struct file *entry(const char *path) {
    struct file *file = files;
    while (file->path && strcmp(file->path, path)) CHECK(++file < files + COUNT(files));
    return file;
}

void mock_file(const char *path, const char *text) {
    struct file *file = entry(path);
    *file = (struct file){path, text != NULL, ""};
    if (text) snprintf(file->text, sizeof file->text, "%s", text);
}

void mock_ram(size_t available, size_t total) {
    char text[128];
    snprintf(text, sizeof text, "MemTotal: %zu kB\nMemFree: 1 kB\nMemAvailable: %zu kB\n", total >> 10,
             available >> 10);
    mock_file("/proc/meminfo", text);
    mock_file("/proc/self/cgroup", NULL);
}

void mock_unknown_ram(void) { mock_file("/proc/meminfo", NULL); }

// The call through which Rust opens files.
int open64(const char *path, int flags, ...) {
    const struct file *file = entry(path);
    if (!file->path) {
        va_list rest;
        va_start(rest, flags);
        mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
        va_end(rest);
        return openat(AT_FDCWD, path, flags, mode);
    }
    if (!file->exists) {
        errno = ENOENT;
        return -1;
    }
    int descriptor = memfd_create("mock", MFD_CLOEXEC);
    CHECK_EQ(pwrite(descriptor, file->text, strlen(file->text), 0), strlen(file->text));
    return descriptor;
}

static _Thread_local long seconds_ahead;

void mock_pass_time(long seconds) { seconds_ahead += seconds; }

// The call through which Rust reads the time.
int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = (int)syscall(SYS_clock_gettime, clock, time);
    if (result == 0 && clock == CLOCK_MONOTONIC) time->tv_sec += seconds_ahead;
    return result;
}

void *dlopen(const char *name, int flags) {
    void *(*next)(const char *, int) = dlsym(RTLD_NEXT, "dlopen");
    enum mock_library library = name ? mock_library_named(name) : MOCK_LIBRARY_REAL;
    if (library == MOCK_LIBRARY_REAL) return next(name, flags);
    return library == MOCK_LIBRARY_PROGRAM ? next(NULL, RTLD_LAZY) : NULL;
}
