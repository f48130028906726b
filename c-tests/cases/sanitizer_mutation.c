// Random graphs on random devices, with each of the scheduler's waits left out in turn. Whenever that changes a result
// under some schedule, the sanitizer must have reported a race.
#include "trial.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

// A schedule says which devices run their work as early as is legal. The others run it as late.
static const unsigned schedules[] = {0, 1, 2, 6};
static unsigned schedule;
static size_t wait_to_skip;

// Shared with the child, which may fail or crash.
static struct {
    size_t waits;
    bool reported;
} *seen;

static void on_race(const struct ferry_race *race UNUSED, void *user_data UNUSED) { seen->reported = true; }

static void adjust(struct mock_options *options) {
    options->eager = schedule >> rig.n_devices & 1;
    // The sanitizer knows which queue carries a copy by the backend's family.
    if (options->peer == MOCK_PEER_ON_DESTINATION) options->registry = "Vulkan";
}

static void configure(ggml_backend_sched_t sched, uint64_t seed UNUSED) { ferry_sched_skip_wait(sched, wait_to_skip); }
static void count_waits(ggml_backend_sched_t sched) { seen->waits = wait_to_skip - ferry_sched_skip_wait(sched, 0); }

static bool gives_right_results(int seed, size_t skipped) {
    seen->reported = false;
    wait_to_skip = skipped;
    pid_t child = fork();
    if (child == 0) {
        char range[32];
        snprintf(range, sizeof range, "%d-%d", seed, seed);
        setenv("FERRY_TEST_SEEDS", range, 1);
        dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
        run_trials((struct trial){.writes_through_views = true, .rebuilds = seed % 2, .configure = configure,
                                  .adjust = adjust, .inspect = count_waits});
        _exit(EXIT_SUCCESS);
    }
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    return status == 0;
}

static void start(void) {
    seen = mmap(NULL, sizeof *seen, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(ferry_sanitizer_enable(FERRY_SANITIZER_CONTINUE));
    ferry_sanitizer_set_callback(on_race, NULL);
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
                now_trying("seed %d without wait %zu, schedule %u", seed, wait, schedule = schedules[i]);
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
