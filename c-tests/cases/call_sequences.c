// The short, seeded form of the fuzz target for sequences of API calls.
#include "calls.h"
#include "trial.h"

#include <stdio.h>

RACE(seeded_sequences_match_the_twin, NULL) {
    struct seeds seeds = chosen_seeds(500);
    for (int seed = seeds.first; seed <= seeds.last; seed++) {
        uint8_t bytes[160];
        uint64_t random = (uint64_t)seed;
        for (int i = 0; i < COUNT(bytes); i++) bytes[i] = (uint8_t)pick(&random, 256);
        fprintf(stderr, "seed %d\n", seed);
        run_calls(bytes, sizeof bytes);
    }
}
