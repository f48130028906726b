// The engine-like differential test: wherever stock on devices that run their work at once is right, Ferry must give
// the same values in no more memory.
#include "judge.h"
#include "trial.h"

#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { DEFAULT_SEEDS = 2000, SEEDS_TO_COVER_ALL = 500, MAX_KINDS = 64 };

static struct {
    behaviour_set allowed, forced;
    int seeds, seconds, reports;
    const char *omitted;
} options = {.allowed = DRAWN_BEHAVIOURS, .seeds = DEFAULT_SEEDS, .reports = 3};

static struct {
    int programs[FAILED + 1], performed[N_BEHAVIOURS];
    long values, comparable_values, comparable_sizes;
    int may_stay_apart, took_more;
    size_t most_excess;
    struct kind {
        struct verdict first;
        int first_seed, count;
    } kinds[MAX_KINDS];
    int n_kinds;
} totals;

static void print_usage(void) {
    printf("Usage: [FERRY_TEST_SEEDS=FIRST-LAST] engine-like [OPTION]...\n"
           "  --seeds N           runs seeds 1 to N (%d)\n"
           "  --seconds N         goes on from the first seed for N seconds instead\n"
           "  --only A,B          gives every program these behaviours, and no others\n"
           "  --with A,B          gives every program these, and draws the others\n"
           "  --without A,B       never draws these\n"
           "  --reports N         shrinks and lists the first N failures (3)\n"
           "  --omit REASON       succeeds once a program fails because windows do not run for this reason;\n"
           "                      it needs a library with the feature `fuzzing`\n"
           "Behaviours:\n",
           DEFAULT_SEEDS);
    explain_behaviours();
}

static int parse_count(const char *text) {
    char *end;
    long count = strtol(text, &end, 10);
    if (end != text && !*end && count >= 0 && count < INT_MAX) return (int)count;
    fprintf(stderr, "'%s' is not a count\n", text);
    exit(2);
}

static void parse_options(int argc, char **argv) {
    static const struct option known[] = {{"seeds", 1, NULL, 'n'}, {"seconds", 1, NULL, 't'}, {"only", 1, NULL, 'o'},
                                          {"with", 1, NULL, 'w'},  {"without", 1, NULL, 'x'}, {"reports", 1, NULL, 'r'},
                                          {"omit", 1, NULL, 'm'},  {"help", 0, NULL, 'h'},    {0}};
    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        switch (option) {
        case 'n': options.seeds = parse_count(optarg); break;
        case 't': options.seconds = parse_count(optarg); break;
        case 'r': options.reports = parse_count(optarg); break;
        case 'm': options.omitted = optarg; break;
        case 'o': options.allowed = options.forced = parse_behaviours(optarg); break;
        case 'w': options.forced |= parse_behaviours(optarg); break;
        case 'x': options.allowed &= ~parse_behaviours(optarg); break;
        default: print_usage(), exit(option == 'h' ? EXIT_SUCCESS : 2);
        }
    }
    if (optind < argc) print_usage(), exit(2);
}

static void count_kind(const struct verdict *verdict, int seed) {
    struct kind *kind = totals.kinds, *end = kind + totals.n_kinds;
    while (kind < end && (kind->first.outcome != verdict->outcome || strcmp(kind->first.kind, verdict->kind))) kind++;
    if (kind == totals.kinds + MAX_KINDS) return;
    if (kind == end) totals.kinds[totals.n_kinds++] = (struct kind){*verdict, seed, 0};
    kind->count++;
}

static void report(struct verdict failure, int seed) {
    failure = shrink(failure);
    printf("=== seed %d, %s; %s; behaviours: ", seed, failure.kind, failure.detail);
    print_behaviours(failure.performed);
    putchar('\n');
    print_listings(&failure);
}

static void try_seed(int seed) {
    now_trying("seed %d", seed);
    struct program program = generate(seed, options.allowed, options.forced);
    struct verdict verdict = judge(&program);
    totals.programs[verdict.outcome]++;
    totals.values += verdict.values;
    totals.comparable_values += verdict.comparable_values;
    totals.comparable_sizes += verdict.comparable_sizes;
    totals.may_stay_apart += verdict.may_stay_apart;
    totals.took_more += verdict.excess > 0;
    if (verdict.excess > totals.most_excess) totals.most_excess = verdict.excess;
    for (int i = 0; i < N_BEHAVIOURS; i++)
        totals.performed[i] += verdict.comparable_values && verdict.performed & ONLY(i);
    if (verdict.outcome != PASSED) count_kind(&verdict, seed);
    if (verdict.outcome == FAILED && totals.programs[FAILED] <= options.reports) report(verdict, seed);
}

static bool notices_omission(int seed) {
    now_trying("seed %d", seed);
    struct program program = generate(seed, options.allowed, options.forced);
    setenv("FERRY_TEST_OMIT", options.omitted, 1);
    struct verdict without = judge(&program);
    unsetenv("FERRY_TEST_OMIT");
    if (without.outcome != FAILED || judge(&program).outcome != PASSED) return false;
    printf("seed %d needs %s: %s\n", seed, options.omitted, without.kind);
    return true;
}

static void print_totals(int n_programs) {
    printf("%d programs: %d passed, %d failed, %d skipped as stock dies\n", n_programs, totals.programs[PASSED],
           totals.programs[FAILED], totals.programs[SKIPPED]);
    printf("compared %ld of %ld values read, and %ld sizes\n", totals.comparable_values, totals.values,
           totals.comparable_sizes);
    printf("%d programs could keep a device out of the host's buffer; %d did so with spare memory, at most %zu bytes\n",
           totals.may_stay_apart, totals.took_more, totals.most_excess);
    if (options.forced & ONLY(WINDOW)) printf("%d programs had windows of several graphs\n", totals.performed[WINDOW]);
    for (const struct kind *kind = totals.kinds; kind < totals.kinds + totals.n_kinds; kind++) {
        printf("%6d from seed %-7d %s %s\n", kind->count, kind->first_seed,
               kind->first.outcome == FAILED ? "FAILED" : "stock ", kind->first.kind);
    }
}

// A generator that has drifted until stock is seldom right would pass whatever Ferry did.
static bool covers_enough(int n_programs) {
    if (options.forced & ONLY(WINDOW) && n_programs >= SEEDS_TO_COVER_ALL &&
        5 * totals.performed[WINDOW] < n_programs) {
        puts("FAILED: too few graphs were held");
        return false;
    }
    if (options.forced || n_programs < SEEDS_TO_COVER_ALL) {
        if (totals.comparable_values + totals.comparable_sizes == 0) puts("FAILED: nothing could be compared");
        return totals.comparable_values + totals.comparable_sizes > 0;
    }
    bool enough = 4 * totals.programs[SKIPPED] < n_programs && 2 * totals.comparable_values > totals.values &&
                  totals.comparable_values > 4L * n_programs && totals.comparable_sizes > 20L * n_programs;
    if (!enough) puts("FAILED: too little could be compared");
    for (int i = 0; i < N_BEHAVIOURS; i++) {
        if (totals.performed[i] || !(options.allowed & ONLY(i))) continue;
        printf("FAILED: no program that stock ran had the behaviour %s\n", behaviour_name(i));
        enough = false;
    }
    return enough;
}

int main(int argc, char **argv) {
    parse_options(argc, argv);
    const char *provider = provider_of("ggml_backend_sched_new");
    if (!matches(provider, "^libggml_ferry")) FAIL("Ferry's scheduler comes from '%s'", provider);
    // A backtrace of each of stock's aborts would start a debugger.
    setenv("GGML_NO_BACKTRACE", "1", 1);
    start_stock(STOCK_PROGRAM);

    struct seeds seeds = chosen_seeds(options.seeds);
    time_t deadline = time(NULL) + options.seconds;
    int n_programs = 0;
    for (long seed = seeds.first; options.seconds ? time(NULL) < deadline : seed <= seeds.last; seed++, n_programs++) {
        if (!options.omitted) try_seed((int)seed);
        else if (notices_omission((int)seed)) return EXIT_SUCCESS;
    }
    if (options.omitted) FAIL("no program needs %s", options.omitted);
    print_totals(n_programs);
    return covers_enough(n_programs) && totals.programs[FAILED] == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
