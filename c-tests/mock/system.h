// What the system says of memory, its clock and its libraries, as a case wants Ferry to see them. os/ has a file for
// each system.
#pragma once

#include <stddef.h>

#define MIB(n) ((size_t)(n) << 20)
#define GIB(n) ((size_t)(n) << 30)

// On Linux, replaces a file for the rest of the case. With no text, the file does not exist.
void mock_file(const char *path, const char *text);
// A machine outside any cgroup, with most of its available RAM in the page cache.
void mock_ram(size_t available, size_t total);
// On Windows, how much of that machine's memory can still be committed.
void mock_commit(size_t available);
void mock_unknown_ram(void);
// Puts the calling thread's monotonic clock forward.
void mock_pass_time(long seconds);

// What Ferry gets when it opens a library by that name.
enum mock_library { MOCK_LIBRARY_REAL, MOCK_LIBRARY_PROGRAM, MOCK_LIBRARY_MISSING };
enum mock_library mock_library_named(const char *name);
