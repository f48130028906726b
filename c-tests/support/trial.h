// The differential test: random graphs on random devices against the CPU alone.
#pragma once

#include "random_graph.h"

struct trial {
    int seeds;
    bool writes_through_views;
    bool blocking;      // no device has a queue
    bool synchronizes;  // after every submit
    bool rebuilds;      // alternates between graphs instead of reusing one
    bool changes_hands;  // a second scheduler allocates the reused graph, and the two take turns
    void (*configure)(ggml_backend_sched_t, uint64_t seed);
    void (*adjust)(struct mock_options *);  // each device's, before it is made
    void (*inspect)(ggml_backend_sched_t);  // once all is complete
};

void run_trials(struct trial trial);

// 1 to `count`. FERRY_TEST_SEEDS=FIRST-LAST replaces the range, to replay a failure or to search for longer.
struct seeds {
    int first, last;
} chosen_seeds(int count);

// The parts of a trial.
struct mock_options random_options(uint64_t *random, bool blocking);
// Spread over the rig's backends, with the same values wherever they lie.
struct model new_model(uint64_t *random);
void assign_some_nodes(graph *g, uint64_t random);
void write_inputs(const struct random_graph *built, int round);
