// The differential test: random graphs on random devices against the CPU alone.
#pragma once

#include "rig.h"

struct trial {
    int seeds;
    bool writes_through_views;
    bool blocking;      // no device has a queue
    bool synchronizes;  // after every submit
    bool rebuilds;      // alternates between graphs instead of reusing one
    void (*configure)(ggml_backend_sched_t, uint64_t seed);
};

// FERRY_TEST_SEEDS=FIRST-LAST replaces the range, to replay a failure or to search for longer.
void run_trials(struct trial trial);
