// Random graphs on one to three random devices must equal the CPU's result exactly.
#include "trial.h"

enum { SEEDS = 1000 };

// Stock passes, which vouches for the generator, the mock and the reference.
TEST(blocking_and_without_writes) { run_trials((struct trial){SEEDS, .blocking = true}); }

FAULT(synchronized_after_each_submit, "kernel on|pre-allocated|wrong value") {
    run_trials((struct trial){SEEDS, .writes_through_views = true, .synchronizes = true, .rebuilds = true});
}

RACE(reused_graph_without_writes, "wrong value") { run_trials((struct trial){.seeds = SEEDS}); }

RACE(reused_graph, "kernel on|pre-allocated|wrong value") {
    run_trials((struct trial){SEEDS, .writes_through_views = true});
}

RACE(rebuilt_graphs, "kernel on|pre-allocated|wrong value") {
    run_trials((struct trial){SEEDS, .writes_through_views = true, .rebuilds = true});
}

FERRY_TEST(graph_of_two_schedulers) {
    run_trials((struct trial){SEEDS, .changes_hands = true});
    run_trials((struct trial){SEEDS, .writes_through_views = true, .changes_hands = true});
}
