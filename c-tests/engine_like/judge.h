// Runs a program as the reference, on stock and on Ferry, and compares what they saw.
#pragma once

#include "run.h"

struct verdict {
    enum { PASSED, SKIPPED, FAILED } outcome;
    behaviour_set performed;
    long values, comparable_values, comparable_sizes;
    // With memory to spare, and a device that reads the host's: the most bytes that any size had beyond stock's.
    bool may_stay_apart;
    size_t excess;

    // Of a failure, or of stock's end in a program that is skipped. The kind holds nothing that shrinking changes.
    char kind[96], detail[192];
    struct run failed_run;
};

// judge.c
struct verdict judge(const struct program *program);
void print_listings(const struct verdict *verdict);

// shrink.c: the verdict on a smaller program that fails in the same way.
struct verdict shrink(struct verdict failure);
