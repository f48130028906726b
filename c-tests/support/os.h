// What the suite asks of the operating system. os/ has a file for each.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

// Call it first in main. In a child that starts afresh, it runs the body and never returns.
void os_start(int argc, char **argv);

struct child_end {
    int status;             // 0 for success
    const char *killed_by;  // as strsignal words it, or NULL
    bool aborted;
};

// Runs `body` in a process of its own, whose output goes to the open file `output`, or where ours goes if that is -1.
// What it writes to the bytes at `shared` comes back, also if it crashes. Of this process it can count only on those
// and the environment, since on Windows it starts afresh.
struct child_end in_child(void (*body)(void *shared), void *shared, size_t size, int output);

// An open file that goes when it is closed.
int temporary_file(void);
// The whole of an open file, to be freed by the caller.
char *read_all(int descriptor);
extern const char NULL_DEVICE[];

bool matches(const char *text, const char *pattern);

// The library whose definition of `symbol` this program uses, without its directory; "" if none.
const char *provider_of(const char *symbol);
bool stock_exports(const char *symbol);

void *aligned_new(size_t alignment, size_t size);
void aligned_delete(void *memory);
size_t heap_in_use(void);

// Fresh pages that can be written.
void *map_pages(size_t size);
void make_read_only(void *pages, size_t size);
void unmap_pages(void *pages, size_t size);

#ifdef _WIN32
// What MinGW lacks of POSIX. Its <pthread.h> would make rand_r a macro that ignores the seed.
int setenv(const char *name, const char *value, int overwrite);
int unsetenv(const char *name);
int getpagesize(void);
int rand_r(unsigned *seed);
#define rand_r rand_r
#endif

#ifdef __cplusplus
}
#endif
