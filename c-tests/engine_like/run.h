// One run of a program, and the record of what it saw.
#pragma once

#include "program.h"

struct run {
    struct program program;
    bool is_reference;    // every tensor has bytes of its own on the CPU, and there is no scheduler
    unsigned eager_mask;  // a bit for each device that runs its work at once
    size_t capacities[MAX_DEVICES];
    bool is_short;  // neither a device nor the host has memory to spare
    bool lists;  // prints each call
};

struct observation {
    enum { NOT_SEEN, VALUES, SIZE } kind;
    bool usable;      // values are all finite, and stock has not spoilt the graph
    bool is_exempt;   // these values alone are right only by chance
    uint64_t amount;  // a hash of the values, or bytes
    float first, last;
    char what[32];
};

enum {
    MAX_WATCHES = 4,
    // A step's observations lie at fixed indices, so that those of two runs line up even when one is missing.
    FIRST_BUFFER_SIZE = MAX_WATCHES,
    FIRST_LIVE_SIZE = FIRST_BUFFER_SIZE + MAX_DEVICES + 1,
    HOST_SIZE = FIRST_LIVE_SIZE + MAX_DEVICES,
    OBSERVATIONS_IN_A_STEP,
};

struct record {
    bool finished;
    int last_step;
    behaviour_set performed;
    size_t peaks[MAX_DEVICES];
    struct observation observations[MAX_STEPS][OBSERVATIONS_IN_A_STEP];
    char output[1 << 16];
};

// engine.c
void run_program(const struct run *run, struct record *record);

// isolate.c: each run has a process of its own, since many end in an abort.
void run_here(const struct run *run, struct record *record);
void start_stock(const char *path);
void run_on_stock(const struct run *run, struct record *record);
// The other end of run_on_stock.
void serve_runs(void);
