// Built as C and as C++. A declaration that disagrees with ggml's own fails the build.
#if FERRY_FIRST
#include "ggml-ferry.h"
#endif

#include "ggml.h"

#include "ggml-alloc.h"
#include "ggml-backend-impl.h"
#include "ggml-backend.h"
#include "ggml-impl.h"

#include "ggml-ferry.h"

#include <stdio.h>

// ggml declares none of these, so their types are fixed here. The linker checks their linkage.
void (*prepare_inputs)(ggml_backend_sched_t) = ggml_backend_sched_prepare_inputs;
void (*pin_tensor)(ggml_gallocr_t, struct ggml_tensor *) = ggml_gallocr_pin_tensor;
void (*clear_pins)(ggml_gallocr_t) = ggml_gallocr_clear_pins;
bool (*set_ring_depth)(ggml_backend_sched_t, int) = ferry_sched_set_ring_depth;
bool (*set_in_place)(ggml_backend_sched_t, enum ferry_in_place) = ferry_sched_set_in_place;
size_t (*get_ring_size)(ggml_backend_sched_t) = ferry_sched_get_ring_size;

int main(void) {
    unsigned major, minor, patch;
    printf("Ferry %s\n", ferry_version());
    return sscanf(ferry_version(), "%u.%u.%u", &major, &minor, &patch) == 3 ? 0 : 1;
}
