// Part of a plugin: shows where one of its imports leads.
#include "ggml-backend.h"

extern "C" auto scheduler() { return ggml_backend_sched_new; }
