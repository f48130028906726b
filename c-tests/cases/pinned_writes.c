// A device that writes through a view into pinned memory, which it does not accept. Stock is right where its kernels
// reach that memory anyway, and the CPU's kernel would give other last bits.
#include "rig.h"

#include <stdlib.h>

// Doubles x in place, on the device as stock has it, and triples that there.
static struct job written_in_place(ggml_backend_t device) {
    new_sched();
    tensor *x = input("x", WIDTH), *write = ggml_scale_inplace(rig.ctx, x, 2);
    struct job job = allocated(job_of(x, on(device, times(3, write)), 6));
    CHECK(ggml_backend_sched_get_tensor_backend(rig.sched, write) == device);
    compute(job.g, x);
    CHECK_ALL(job.y, 6);
    CHECK_ALL(x, 2);
    return job;
}

TEST(cuda_writes_where_the_bytes_are) {
    struct job job = written_in_place(DISCRETE(.registry = "CUDA"));
    CHECK(job.y->src[0]->data == job.x->data);
}

FAULT(that_write_is_awaited, "wrong value") { stream(written_in_place(DISCRETE(.registry = "CUDA"))); }

FERRY_TEST(cuda_is_written_back_without_in_place_access) {
    setenv("FERRY_IN_PLACE", "off", 1);
    struct job job = written_in_place(DISCRETE(.registry = "CUDA"));
    CHECK(job.y->src[0]->data != job.x->data);
    stream(job);
}

FERRY_TEST(sycl_is_written_back) { stream(written_in_place(DISCRETE(.registry = "SYCL"))); }

FERRY_TEST(integrated_gpu_is_written_back) { stream(written_in_place(DISCRETE(.seems_integrated = true))); }
