// The sanitizer's reports, as its callback gives them.
#pragma once

#include "rig.h"

enum { MAX_REPORTS = 32, MAX_TEXT = 256 };

struct side {
    char actor[MAX_TEXT], op[MAX_TEXT], tensor[MAX_TEXT], root[MAX_TEXT];
    uint64_t clock;
    int64_t split;
    bool writes;
};

struct report {
    enum ferry_race_kind kind;
    char buffer[MAX_TEXT], remedy[MAX_TEXT];
    uint64_t begin, end;
    struct side first, second;
};
extern struct report reports[MAX_REPORTS];

// Turns the sanitizer on, without aborts, and starts the list afresh.
void sanitize(void);

// These check what has been reported since `sanitize` or the last of them.
#define CHECK_NO_RACE() check_races_at(__FILE__, __LINE__, 0, 0)
#define CHECK_ONE_RACE(kind) check_races_at(__FILE__, __LINE__, 1, FERRY_RACE_##kind)
#define CHECK_RACES(n, kind) check_races_at(__FILE__, __LINE__, n, FERRY_RACE_##kind)
void check_races_at(const char *file, int line, int n, enum ferry_race_kind kind);

// Work for a backend with no scheduler: y = 2x, with y in a buffer of its own on that backend.
struct job direct_doubling(ggml_backend_t backend, tensor *x);
// The same in place, through any view of an allocated tensor.
graph *doubling_in_place(tensor *view);
void queue(ggml_backend_t backend, graph *g);
