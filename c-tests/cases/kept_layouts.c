// Graphs that follow one of another shape. Stock gives them that one's addresses, if they have as many tensors.
#include "rig.h"

enum { N = 1024, BYTES = N * sizeof(float) };

static ggml_gallocr_t new_allocator(ggml_backend_t backend) {
    return owned_gallocr(ggml_gallocr_new(memory_of(backend)));
}

// Computes y for x = 1, and returns the size of the buffer.
static size_t run(ggml_gallocr_t gallocr, ggml_backend_t backend, struct job job) {
    CHECK(ggml_gallocr_alloc_graph(gallocr, job.g));
    fill(job.x, 1);
    CHECK_EQ(ggml_backend_graph_compute(backend, job.g), GGML_STATUS_SUCCESS);
    CHECK_ALL(job.y, job.gain);
    size_t bytes = ggml_gallocr_get_buffer_size(gallocr, 0);
    next_graph();
    return bytes;
}

TEST(result_stays_on_a_source_that_it_reads_twice) {
    ggml_gallocr_t gallocr = new_allocator(rig.cpu);
    tensor *x = input("x", N);
    CHECK_EQ(run(gallocr, rig.cpu, job_of(x, plus(times(2, x), x), 3)), 2 * BYTES);
    x = input("x", N);
    tensor *y = times(2, x);
    CHECK_EQ(run(gallocr, rig.cpu, job_of(x, plus(y, y), 4)), 2 * BYTES);
}

TEST(view_leaves_the_place_of_a_result_empty) {
    ggml_gallocr_t gallocr = new_allocator(rig.cpu);
    for (int views = 0; views < 2; views++) {
        tensor *x = input("x", N), *y = times(2, x);
        y = times(3, views ? ggml_view_1d(rig.ctx, y, N, 0) : times(1, y));
        CHECK_EQ(run(gallocr, rig.cpu, job_of(x, y, 6)), BYTES);
    }
}

FAULT(result_leaves_a_tensor_that_is_still_needed, "expected 5") {
    ggml_gallocr_t gallocr = new_allocator(rig.cpu);
    for (int reads_x = 0; reads_x < 2; reads_x++) {
        tensor *x = input("x", N), *y = times(2, times(2, x));
        run(gallocr, rig.cpu, reads_x ? job_of(x, plus(y, x), 5) : job_of(x, plus(y, y), 8));
    }
}

// The last result fits where the first was, unless that is the shorter.
static struct job narrow_then_wide(int64_t n) {
    tensor *x = output(input("x", WIDTH)), *first = ggml_repeat(rig.ctx, x, vector(n));
    tensor *part = output(ggml_cont(rig.ctx, ggml_view_1d(rig.ctx, first, WIDTH, 0)));
    return job_of(x, ggml_repeat(rig.ctx, part, vector(N)), 1);
}

FAULT(reservation_serves_where_a_new_layout_is_refused, "not true: ggml_gallocr_alloc_graph") {
    ggml_backend_t device = DISCRETE(.capacity = BYTES + BYTES / 4);
    ggml_gallocr_t gallocr = new_allocator(device);
    CHECK(ggml_gallocr_reserve(gallocr, narrow_then_wide(N).g));
    size_t reserved = ggml_gallocr_get_buffer_size(gallocr, 0);
    next_graph();
    tensor *x = input("x", WIDTH);
    run(gallocr, device, job_of(x, times(2, x), 2));
    CHECK_EQ(run(gallocr, device, narrow_then_wide(N / 2)), reserved);
}
