// One graph that takes every route through the scheduler, for cases that inject failures or count.
#pragma once

#include "rig.h"

#ifdef __cplusplus
extern "C" {
#endif

// Adds the devices and their weights to the rig.
void workload_setup(void);
// Starts a new graph over `n` elements, a multiple of WIDTH.
struct job workload_job(int64_t n);

#ifdef __cplusplus
}
#endif
