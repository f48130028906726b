// A ggml of the future, in which every function has one signature that no ggml has had: it fills every register that
// can hold an argument, and goes on for a while on the stack.
#pragma once

#define PARAMETERS                                                                                                    \
    long a, long b, long c, long d, long e, long f, long g, long h, double s, double t, double u, double v, double w, \
        double x, double y, double z, long i, long j, double k, long l

using Function = unsigned long(PARAMETERS);
