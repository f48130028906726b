// Loads its engine late, as an interpreter does.
//
// usage: host MODEL DLL...
#include <stdio.h>
#include <windows.h>

int main(int argc, char **argv) {
    FARPROC print_logits = NULL;
    for (int i = 2; i < argc; i++) {
        HMODULE library = LoadLibraryA(argv[i]);
        if (!library) return fprintf(stderr, "cannot load %s\n", argv[i]), 2;
        if (!print_logits) print_logits = GetProcAddress(library, "print_logits");
    }
    return print_logits ? ((int (*)(const char *))(void (*)(void))print_logits)(argv[1]) : 2;
}
