#include "check.h"

#include <dlfcn.h>
#include <malloc.h>
#include <regex.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

const char NULL_DEVICE[] = "/dev/null";

// Many cases are meant to crash.
void os_start(int argc UNUSED, char **argv UNUSED) { setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}); }

struct child_end in_child(void (*body)(void *), void *shared, size_t size, int output) {
    void *view = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(view != MAP_FAILED);
    memcpy(view, shared, size);
    fflush(NULL);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        if (output >= 0) dup2(output, STDOUT_FILENO), dup2(output, STDERR_FILENO);
        body(view);
        exit(EXIT_SUCCESS);
    }
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    memcpy(shared, view, size);
    munmap(view, size);
    if (WIFEXITED(status)) return (struct child_end){.status = WEXITSTATUS(status)};
    return (struct child_end){status, strsignal(WTERMSIG(status)), WTERMSIG(status) == SIGABRT};
}

int temporary_file(void) {
    FILE *file = tmpfile();
    CHECK(file);
    int descriptor = dup(fileno(file));
    fclose(file);
    return descriptor;
}

char *read_all(int descriptor) {
    struct stat status;
    CHECK_EQ(fstat(descriptor, &status), 0);
    char *text = calloc(1, (size_t)status.st_size + 1);
    CHECK_EQ(pread(descriptor, text, (size_t)status.st_size, 0), status.st_size);
    return text;
}

bool matches(const char *text, const char *pattern) {
    regex_t compiled;
    CHECK_EQ(regcomp(&compiled, pattern, REG_EXTENDED | REG_ICASE | REG_NEWLINE | REG_NOSUB), 0);
    bool found = regexec(&compiled, text, 0, NULL, 0) == 0;
    regfree(&compiled);
    return found;
}

const char *provider_of(const char *symbol) {
    Dl_info info;
    void *address = dlsym(RTLD_DEFAULT, symbol);
    return address && dladdr(address, &info) ? file_name(info.dli_fname) : "";
}

bool stock_exports(const char *symbol) {
    Dl_info core;
    CHECK(dladdr(dlsym(RTLD_DEFAULT, "ggml_init"), &core));
    void *stock = dlopen(core.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    CHECK(stock);
    bool found = dlsym(stock, symbol);
    dlclose(stock);
    return found;
}

void *aligned_new(size_t alignment, size_t size) {
    void *memory = NULL;
    CHECK_EQ(posix_memalign(&memory, alignment, size), 0);
    return memory;
}

void aligned_delete(void *memory) { free(memory); }

size_t heap_in_use(void) {
    struct mallinfo2 info = mallinfo2();
    return info.uordblks + info.hblkhd;
}

void *map_pages(size_t size) {
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    return pages;
}

void make_read_only(void *pages, size_t size) { CHECK_EQ(mprotect(pages, size, PROT_READ), 0); }
void unmap_pages(void *pages, size_t size) { CHECK_EQ(munmap(pages, size), 0); }
