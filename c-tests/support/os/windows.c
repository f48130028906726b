#include "check.h"

#include <fcntl.h>
#include <io.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

// What `abort` ends in: the C runtime's, and Rust's.
#define IS_ABORT(status) ((status) == 3 || (status) == STATUS_STACK_BUFFER_OVERRUN)

const char NULL_DEVICE[] = "NUL";

static char *program_base(void) { return (char *)GetModuleHandleA(NULL); }

// A child is told where its body lies in the program, and the handle of the shared bytes.
void os_start(int argc, char **argv) {
    // Many cases are meant to crash.
    SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
    _setmode(_fileno(stdout), _O_BINARY), _setmode(_fileno(stderr), _O_BINARY);
    setvbuf(stderr, NULL, _IONBF, 0);

    size_t body, mapping;
    if (argc != 2 || sscanf(argv[1], "--child=%zu,%zu", &body, &mapping) != 2) return;
    void *shared = MapViewOfFile((HANDLE)mapping, FILE_MAP_WRITE, 0, 0, 0);
    CHECK(shared);
    ((void (*)(void *))(program_base() + body))(shared);
    exit(EXIT_SUCCESS);
}

static HANDLE handle_of(int descriptor) { return (HANDLE)_get_osfhandle(descriptor); }

static DWORD run_program(char *command, int output) {
    char program[MAX_PATH];
    CHECK(GetModuleFileNameA(NULL, program, sizeof program) < sizeof program);
    STARTUPINFOA start = {.cb = sizeof start, .dwFlags = STARTF_USESTDHANDLES};
    start.hStdOutput = handle_of(output < 0 ? _fileno(stdout) : output);
    start.hStdError = handle_of(output < 0 ? _fileno(stderr) : output);
    PROCESS_INFORMATION child;
    DWORD status;
    fflush(NULL);
    CHECK(CreateProcessA(program, command, NULL, NULL, TRUE, 0, NULL, NULL, &start, &child));
    CHECK(WaitForSingleObject(child.hProcess, INFINITE) == WAIT_OBJECT_0);
    CHECK(GetExitCodeProcess(child.hProcess, &status));
    CloseHandle(child.hThread), CloseHandle(child.hProcess);
    return status;
}

struct child_end in_child(void (*body)(void *), void *shared, size_t size, int output) {
    SECURITY_ATTRIBUTES inherited = {sizeof inherited, NULL, TRUE};
    HANDLE mapping = CreateFileMappingA(INVALID_HANDLE_VALUE, &inherited, PAGE_READWRITE, 0, (DWORD)size, NULL);
    void *view = MapViewOfFile(mapping, FILE_MAP_WRITE, 0, 0, 0);
    CHECK(view);
    memcpy(view, shared, size);
    char command[64];
    size_t offset = (size_t)((char *)body - program_base());
    snprintf(command, sizeof command, "suite --child=%zu,%zu", offset, (size_t)mapping);
    DWORD status = run_program(command, output);
    memcpy(shared, view, size);
    UnmapViewOfFile(view), CloseHandle(mapping);

    if (IS_ABORT(status)) return (struct child_end){(int)status, "Aborted", true};
    if (status == STATUS_ACCESS_VIOLATION) return (struct child_end){(int)status, "Segmentation fault", false};
    return (struct child_end){(int)status, status > 255 ? "Unhandled exception" : NULL, false};
}

int temporary_file(void) {
    char folder[MAX_PATH], path[MAX_PATH];
    CHECK(GetTempPathA(sizeof folder, folder) && GetTempFileNameA(folder, "fer", 0, path));
    int descriptor = _open(path, _O_RDWR | _O_BINARY | _O_TEMPORARY);
    CHECK(descriptor >= 0);
    return descriptor;
}

// It leaves the file's position at the end, where its writers have it.
char *read_all(int descriptor) {
    DWORD size = GetFileSize(handle_of(descriptor), NULL), got = 0;
    CHECK(size != INVALID_FILE_SIZE);
    char *text = calloc(1, (size_t)size + 1);
    CHECK(size == 0 || (ReadFile(handle_of(descriptor), text, size, &got, &(OVERLAPPED){0}) && got == size));
    return text;
}

static const unsigned char *export_of(const char *library, const char *symbol) {
    HMODULE module = GetModuleHandleA(library);
    return module ? (const unsigned char *)GetProcAddress(module, symbol) : NULL;
}

// One of stock's functions is Ferry's only if it jumps there, by `mov rax, target` and `jmp rax`.
const char *provider_of(const char *symbol) {
    const unsigned char *stock = export_of("ggml-base.dll", symbol), *ferry = export_of("ggml_ferry.dll", symbol);
    if (!stock) return ferry ? "ggml_ferry.dll" : "";
    bool jumps = !memcmp(stock, "\x48\xb8", 2) && !memcmp(stock + 2, &ferry, 8) && !memcmp(stock + 10, "\xff\xe0", 2);
    return jumps ? "ggml_ferry.dll" : "ggml-base.dll";
}

bool stock_exports(const char *symbol) { return export_of("ggml-base.dll", symbol); }

void *aligned_new(size_t alignment, size_t size) {
    void *memory = _aligned_malloc(size, alignment);
    CHECK(memory);
    return memory;
}

void aligned_delete(void *memory) { _aligned_free(memory); }

// Rust allocates from the process's heap.
size_t heap_in_use(void) {
    size_t bytes = 0;
    CHECK(HeapLock(GetProcessHeap()));
    for (PROCESS_HEAP_ENTRY entry = {0}; HeapWalk(GetProcessHeap(), &entry);) {
        if (entry.wFlags & PROCESS_HEAP_ENTRY_BUSY) bytes += entry.cbData;
    }
    CHECK(GetLastError() == ERROR_NO_MORE_ITEMS && bytes > 0);
    HeapUnlock(GetProcessHeap());
    return bytes;
}

void *map_pages(size_t size) {
    void *pages = VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
    CHECK(pages);
    return pages;
}

void make_read_only(void *pages, size_t size) { CHECK(VirtualProtect(pages, size, PAGE_READONLY, &(DWORD){0})); }
void unmap_pages(void *pages, size_t size UNUSED) { CHECK(VirtualFree(pages, 0, MEM_RELEASE)); }

// ggml reads the C runtime's environment, which cannot hold an empty value, and Rust reads the system's.
int setenv(const char *name, const char *value, int overwrite) {
    if (overwrite || !getenv(name)) CHECK(_putenv_s(name, value) == 0 && SetEnvironmentVariableA(name, value));
    return 0;
}

int unsetenv(const char *name) { return _putenv_s(name, ""), SetEnvironmentVariableA(name, NULL), 0; }

int getpagesize(void) {
    SYSTEM_INFO system;
    GetSystemInfo(&system);
    return (int)system.dwPageSize;
}

int rand_r(unsigned *seed) {
    *seed = *seed * 1664525 + 1013904223;
    return (int)(*seed >> 8);
}
