// ggml's own CPU backend, whose calls into the backend layer must also reach Ferry.
#include "ggml-cpu.h"
#include "rig.h"

static ggml_backend_t real_cpu(void) {
    ggml_backend_t cpu = ggml_backend_cpu_init();
    ggml_backend_cpu_set_n_threads(cpu, 1);
    CHECK(memory_of(cpu) == ggml_backend_cpu_buffer_type());
    return cpu;
}

// Only the real CPU has SQR, and an in-place one must be written back to the device.
static void square_on_the_cpu(ggml_backend_t device, tensor *(*square)(struct ggml_context *, tensor *)) {
    ggml_backend_t backends[] = {device, real_cpu()};
    rig.sched = ggml_backend_sched_new(backends, NULL, 2, 64, false, true);
    tensor *x = input("x", WIDTH), *squared = square(rig.ctx, on(device, times(2, x)));
    struct job job = allocated(job_of(x, on(device, plus(squared, x)), 0));
    for (int i = 1; i <= ROUNDS; i++) {
        job.gain = (float)(4 * i + 1);
        submit(job, (float)i);
    }
    check_submitted();
    CHECK(ggml_backend_sched_get_tensor_backend(rig.sched, squared) == backends[1]);
    ggml_backend_sched_free(rig.sched);
    rig.sched = NULL;
    ggml_backend_free(backends[1]);
}

FERRY_TEST(feeds_a_discrete_device) { square_on_the_cpu(DISCRETE(), ggml_sqr); }
FERRY_TEST(feeds_a_device_that_reads_in_place) { square_on_the_cpu(DEVICE(.reads_host = true), ggml_sqr); }
FERRY_TEST(writes_back_to_a_device) { square_on_the_cpu(DISCRETE(), ggml_sqr_inplace); }
