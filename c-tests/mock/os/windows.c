// Windows has no interposition, so these doubles are written into Ferry's table of imports.
#include "check.h"
#include "system.h"

#include <stdio.h>
#include <string.h>
#include <windows.h>

static enum { REAL_RAM, MOCK_RAM, UNKNOWN_RAM } ram;
static MEMORYSTATUSEX figures;

void mock_file(const char *path, const char *text UNUSED) { FAIL("only Linux has %s", path); }

void mock_ram(size_t available, size_t total) {
    ram = MOCK_RAM;
    figures = (MEMORYSTATUSEX){.ullTotalPhys = total, .ullAvailPhys = available};
    mock_commit(total);
}

void mock_commit(size_t available) { figures.ullAvailPageFile = available; }
void mock_unknown_ram(void) { ram = UNKNOWN_RAM; }

static BOOL WINAPI memory_status(MEMORYSTATUSEX *status) {
    if (ram == REAL_RAM) return GlobalMemoryStatusEx(status);
    *status = figures;
    return ram == MOCK_RAM;
}

static _Thread_local long seconds_ahead;

void mock_pass_time(long seconds) { seconds_ahead += seconds; }

static BOOL WINAPI read_clock(LARGE_INTEGER *ticks) {
    LARGE_INTEGER frequency;
    CHECK(QueryPerformanceFrequency(&frequency) && QueryPerformanceCounter(ticks));
    ticks->QuadPart += seconds_ahead * frequency.QuadPart;
    return TRUE;
}

static enum mock_library library_named(const wchar_t *name) {
    char text[MAX_PATH];
    snprintf(text, sizeof text, "%ls", name);
    return mock_library_named(text);
}

static HMODULE as_program(enum mock_library library) {
    SetLastError(ERROR_MOD_NOT_FOUND);
    return library == MOCK_LIBRARY_PROGRAM ? GetModuleHandleW(NULL) : NULL;
}

static HMODULE WINAPI load_library(const wchar_t *name, HANDLE file, DWORD flags) {
    enum mock_library library = library_named(name);
    return library == MOCK_LIBRARY_REAL ? LoadLibraryExW(name, file, flags) : as_program(library);
}

static BOOL WINAPI find_library(DWORD flags, const wchar_t *name, HMODULE *module) {
    bool has_name = name && !(flags & GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS);
    enum mock_library library = has_name ? library_named(name) : MOCK_LIBRARY_REAL;
    if (library == MOCK_LIBRARY_REAL) return GetModuleHandleExW(flags, name, module);
    return (*module = as_program(library)) != NULL;
}

static void replace_import(char *base, const char *name, void *replacement) {
    const IMAGE_NT_HEADERS *headers = (void *)(base + ((IMAGE_DOS_HEADER *)base)->e_lfanew);
    const IMAGE_IMPORT_DESCRIPTOR *library =
        (void *)(base + headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_IMPORT].VirtualAddress);
    int replaced = 0;
    for (; library->Name; library++) {
        const ULONGLONG *import = (void *)(base + library->OriginalFirstThunk);
        for (void **slot = (void *)(base + library->FirstThunk); *import; import++, slot++) {
            if (IMAGE_SNAP_BY_ORDINAL(*import)) continue;
            if (strcmp((const char *)((IMAGE_IMPORT_BY_NAME *)(base + *import))->Name, name)) continue;
            CHECK(VirtualProtect(slot, sizeof *slot, PAGE_READWRITE, &(DWORD){0}));
            *slot = replacement;
            replaced++;
        }
    }
    if (!replaced) FAIL("Ferry does not import %s", name);
}

__attribute__((constructor)) static void install(void) {
    char *ferry = (char *)GetModuleHandleA("ggml_ferry.dll");
    if (!ferry) return;
    replace_import(ferry, "GlobalMemoryStatusEx", memory_status);
    replace_import(ferry, "QueryPerformanceCounter", read_clock);
    replace_import(ferry, "LoadLibraryExW", load_library);
    replace_import(ferry, "GetModuleHandleExW", find_library);
}
