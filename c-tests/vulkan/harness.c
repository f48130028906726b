// Usage: PROGRAM [SUITE [CASE]], where a suite is a file's name without its extension.
#include "harness.h"

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

char trying[256];

static struct {
    const char *file, *name;
    void (*body)(void);
} cases[64];
static size_t n_cases;

void add_case(const char *file, const char *name, void (*body)(void)) {
    REQUIRE(n_cases < LENGTH(cases));
    cases[n_cases].file = basename(file), cases[n_cases].name = name, cases[n_cases++].body = body;
}

int main(int argc, char **argv) {
    REQUIRE(!dlsym(RTLD_DEFAULT, "ggml_init"));
    unsetenv("GGML_VK_UMA_NON_CACHED_DIRECT_READ_THRESHOLD");
    setvbuf(stdout, NULL, _IOLBF, 0);
    int passed = 0, skipped = 0, failed = 0;
    for (size_t i = 0; i < n_cases; i++) {
        if (argc > 1 && strncmp(cases[i].file, argv[1], strlen(argv[1]))) continue;
        if (argc > 2 && strcmp(cases[i].name, argv[2])) continue;
        if (fork() == 0) cases[i].body(), exit(EXIT_SUCCESS);
        int status;
        REQUIRE(wait(&status) > 0);
        bool skips = WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED;
        ++*(status == 0 ? &passed : skips ? &skipped : &failed);
        printf("%-7s %s\n", status == 0 ? "ok" : skips ? "skipped" : "FAILED", cases[i].name);
    }
    return failed || !(passed + skipped) ? EXIT_FAILURE : skipped ? EXIT_SKIPPED : EXIT_SUCCESS;
}
