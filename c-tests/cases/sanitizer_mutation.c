// Random graphs on random devices, with each of the scheduler's waits left out in turn. Whenever that changes a result
// under some schedule, the sanitizer must have reported a race.
#include "trial.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// A schedule says which devices run their work as early as is legal. The others run it as late.
static const unsigned schedules[] = {0, 1, 2, 6};

// Shared with the child, which may fail or crash.
static struct mutant {
    int seed;
    unsigned schedule;
    size_t wait_to_skip, waits;
    bool reported;
} own, *seen = &own;

static void on_race(const struct ferry_race *race UNUSED, void *user_data UNUSED) { seen->reported = true; }

static void adjust(struct mock_options *options) {
    options->eager = seen->schedule >> rig.n_devices & 1;
    // The sanitizer knows which queue carries a copy by the backend's family.
    if (options->peer == MOCK_PEER_ON_DESTINATION) options->registry = "Vulkan";
}

static void configure(ggml_backend_sched_t sched, uint64_t seed UNUSED) {
    ferry_sched_skip_wait(sched, seen->wait_to_skip);
}

static void count_waits(ggml_backend_sched_t sched) {
    seen->waits = seen->wait_to_skip - ferry_sched_skip_wait(sched, 0);
}

static void start(void) {
    CHECK(ferry_sanitizer_enable(FERRY_SANITIZER_CONTINUE));
    ferry_sanitizer_set_callback(on_race, NULL);
}

static void run_mutant(void *shared) {
    seen = shared;
    rig_enter();
    start();
    char range[32];
    snprintf(range, sizeof range, "%d-%d", seen->seed, seen->seed);
    setenv("FERRY_TEST_SEEDS", range, 1);
    run_trials((struct trial){.writes_through_views = true, .rebuilds = seen->seed % 2, .configure = configure,
                              .adjust = adjust, .inspect = count_waits});
}

static bool gives_right_results(int seed, size_t skipped) {
    own.seed = seed, own.wait_to_skip = skipped, own.reported = false;
    int nowhere = open(NULL_DEVICE, O_WRONLY);
    int status = in_child(run_mutant, &own, sizeof own, nowhere).status;
    close(nowhere);
    return status == 0;
}

FERRY_TEST(whole_plans_raise_no_alarm) {
    start();
    run_trials((struct trial){500, .writes_through_views = true, .adjust = adjust});
    run_trials((struct trial){500, .writes_through_views = true, .rebuilds = true, .adjust = adjust});
    CHECK(!seen->reported && ferry_sanitizer_access_count() > 0);
}

FERRY_TEST(a_dropped_wait_that_changes_a_result_is_reported) {
    start();
    long mutants = 0, changed = 0, reported = 0;
    struct seeds seeds = chosen_seeds(40);
    for (int seed = seeds.first; seed <= seeds.last; seed++) {
        now_trying("seed %d", seed);
        CHECK(gives_right_results(seed, SIZE_MAX) && !seen->reported);
        for (size_t wait = seen->waits; wait > 0; wait--, mutants++) {
            bool differs = false;
            for (int i = 0; i < COUNT(schedules) && !differs; i++) {
                now_trying("seed %d without wait %zu, schedule %u", seed, wait, own.schedule = schedules[i]);
                differs = !gives_right_results(seed, wait);
                CHECK(seen->reported || !differs);
                // Clocks do not depend on the schedule, so one report settles the mutant.
                if (seen->reported) break;
            }
            changed += differs;
            reported += seen->reported;
        }
    }
    now_trying("%ld mutants, %ld reported, %ld with a changed result", mutants, reported, changed);
    CHECK(changed > mutants / 4);
}
