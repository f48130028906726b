#include "judge.h"
#include "check.h"

#include <ctype.h>
#include <string.h>

enum { ALL_EAGER = (1 << MAX_DEVICES) - 1 };

static struct record reference, stock, ferry;

static bool same_values(const struct observation *a, const struct observation *b) {
    return a->kind == VALUES && b->kind == VALUES && a->amount == b->amount;
}

// The first line that the run printed, without its numbers and the names in quotes.
static void describe_death(struct verdict *verdict, const struct record *record) {
    char *kind = verdict->kind + sprintf(verdict->kind, "dies: ");
    bool quoted = false;
    for (const char *c = record->output; *c && *c != '\n' && kind < verdict->kind + sizeof verdict->kind - 1; c++) {
        quoted ^= *c == '\'';
        if (!quoted && *c != '\'' && !isdigit((unsigned char)*c)) *kind++ = *c;
    }
    *kind = '\0';
    snprintf(verdict->detail, sizeof verdict->detail, "in step %d", record->last_step);
}

static bool check_observation(struct verdict *verdict, int step, int index) {
    const struct observation *right = &reference.observations[step][index], *bound = &stock.observations[step][index],
                             *seen = &ferry.observations[step][index];
    if (right->usable && bound->usable && same_values(right, bound) && !same_values(right, seen)) {
        snprintf(verdict->kind, sizeof verdict->kind, "%s: %s", seen->kind ? "wrong value" : "not seen", right->what);
        snprintf(verdict->detail, sizeof verdict->detail, "step %d reads %g ... %g, and on stock %g ... %g", step,
                 seen->first, seen->last, right->first, right->last);
        return false;
    }
    if (bound->kind == SIZE && bound->usable && seen->amount > bound->amount) {
        if (verdict->may_stay_apart && !verdict->failed_run.is_short) {
            if (seen->amount - bound->amount > verdict->excess) verdict->excess = seen->amount - bound->amount;
            return true;
        }
        snprintf(verdict->kind, sizeof verdict->kind, "larger: %s", bound->what);
        snprintf(verdict->detail, sizeof verdict->detail, "after step %d it is %zu bytes, and stock allows %zu", step,
                 (size_t)seen->amount, (size_t)bound->amount);
        return false;
    }
    return true;
}

static bool passes_on_ferry(struct verdict *verdict) {
    run_here(&verdict->failed_run, &ferry);
    verdict->performed |= ferry.performed & (ONLY(STREAMING) | ONLY(WINDOW));
    if (!ferry.finished) return describe_death(verdict, &ferry), false;
    // Values first, as a wrong one is the graver fault.
    for (int index = 0; index < OBSERVATIONS_IN_A_STEP; index++) {
        for (int step = 0; step < MAX_STEPS; step++) {
            if (!check_observation(verdict, step, index)) return false;
        }
    }
    return true;
}

// Returns whether all of stock's sizes are a fair bound.
static bool count_observations(struct verdict *verdict) {
    bool fair = true;
    for (int step = 0; step < MAX_STEPS; step++) {
        for (int index = 0; index < OBSERVATIONS_IN_A_STEP; index++) {
            const struct observation *right = &reference.observations[step][index];
            const struct observation *bound = &stock.observations[step][index];
            verdict->values += right->kind == VALUES;
            verdict->comparable_values += right->usable && bound->usable && same_values(right, bound);
            verdict->comparable_sizes += bound->kind == SIZE && bound->usable;
            fair &= bound->kind != SIZE || bound->usable;
        }
    }
    return fair;
}

struct verdict judge(const struct program *program) {
    struct verdict verdict = {.outcome = SKIPPED, .failed_run = {.program = *program, .eager_mask = ALL_EAGER}};
    struct run *run = &verdict.failed_run;
    run_on_stock(run, &stock);
    if (!stock.finished) return describe_death(&verdict, &stock), verdict;
    run->is_reference = true;
    run_on_stock(run, &reference);
    run->is_reference = false;
    if (!reference.finished) FAIL("the reference dies in step %d: %s", reference.last_step, reference.output);

    verdict.performed = stock.performed;
    verdict.may_stay_apart = stock.performed & (ONLY(HOST_READERS) | ONLY(HOST_DEVICE)) &&
                             !(program->drawn & (ONLY(TIGHT_PACKING) | ONLY(STOCK_PACKING)));
    bool is_full = count_observations(&verdict) && (program->drawn & ONLY(FULL_DEVICE));
    if (is_full && !verdict.may_stay_apart) memcpy(run->capacities, stock.peaks, sizeof stock.peaks);
    // All late, all eager, and one device ahead of the others.
    const unsigned masks[] = {0, ALL_EAGER, 1u << program->n_steps % program->n_devices};
    verdict.outcome = FAILED;
    for (int i = 0; i < COUNT(masks) - (program->n_devices == 1); i++) {
        run->eager_mask = masks[i];
        if (!passes_on_ferry(&verdict)) return verdict;
    }
    // Ferry keeps such a device out of the host's buffer only with memory that is spare.
    if (verdict.may_stay_apart) {
        if (is_full) memcpy(run->capacities, stock.peaks, sizeof stock.peaks);
        run->eager_mask = 0, run->is_short = true;
        if (!passes_on_ferry(&verdict)) return verdict;
    }
    verdict.outcome = PASSED;
    return verdict;
}

void print_listings(const struct verdict *verdict) {
    struct run run = verdict->failed_run;
    run.lists = true;
    run_here(&run, &ferry);
    run.eager_mask = ALL_EAGER;
    run_on_stock(&run, &stock);
    printf("--- on Ferry\n%s--- on stock\n%s\n", ferry.output, stock.output);
}
