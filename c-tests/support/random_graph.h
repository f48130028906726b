// Seeded graphs of small tensors, with views, in-place ops and state that survives a submit.
#pragma once

#include "rig.h"

enum { N_INPUTS = 3, N_OUTPUTS = 6, N_WEIGHTS = 4, N_STATES = 2 };

// A number below `bound`, advancing `state`.
int pick(uint64_t *state, int bound);

// The tensors that a graph finds already allocated, each of WIDTH elements.
struct model {
    tensor *weights[N_WEIGHTS], *states[N_STATES];
};

struct random_graph {
    graph *g;
    tensor *inputs[N_INPUTS], *outputs[N_OUTPUTS];
};

// The same seed gives the same graph over any model.
struct random_graph random_graph(uint64_t seed, const struct model *model, bool writes_through_views);
