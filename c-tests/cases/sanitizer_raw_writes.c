// Writes through a pointer, which no call announces.
#include "reports.h"

#include <stdlib.h>
#include <string.h>

enum { BYTES = WIDTH * sizeof(float) };

static struct job reading_in_place(int64_t n) {
    ggml_backend_t device = DEVICE(.reads_host = true, .sets_async = true);
    sanitize();
    return direct_doubling(device, ggml_set_name(stored_3d(memory_of(rig.cpu), n, 1, 1), "x"));
}

FERRY_TEST(one_bit_is_found_before_the_host_waits) {
    struct job job = reading_in_place(1 << 18);
    fill(job.x, 1);
    queue(rig.devices[0], job.g);
    ((unsigned char *)job.x->data)[777777] ^= 1;
    ggml_backend_synchronize(rig.devices[0]);
    CHECK_TEXT(reports[0].second.op, "raw write");
    CHECK_ONE_RACE(WRITE_AFTER_READ);

    fill(job.x, 2);
    queue(rig.devices[0], job.g);
    ggml_backend_synchronize(rig.devices[0]);
    CHECK_NO_RACE();
}

FERRY_TEST(a_write_that_a_later_one_undoes_is_found_at_the_next_submit) {
    struct job job = reading_in_place(WIDTH);
    for (int i = 0; i < 3; i++) {
        fill(job.x, (float)(i % 2));
        queue(rig.devices[0], job.g);
    }
    CHECK_EQ(ferry_sanitizer_repeat_count(), 1);
    CHECK_ONE_RACE(WRITE_AFTER_READ);
}

FERRY_TEST(a_large_weight_is_sampled) {
    struct job job = reading_in_place(1 << 18);
    fill(as_weight(job.x), 1);
    queue(rig.devices[0], job.g);
    for (int i = 0; i < 5000; i++) ((float *)job.x->data)[100000 + i] = 2;
    CHECK_ONE_RACE(WRITE_AFTER_READ);
}

FERRY_TEST(an_announced_write_is_reported_once_and_exactly) {
    struct job job = reading_in_place(WIDTH);
    for (int announced_first = 0; announced_first < 2; announced_first++) {
        fill(job.x, 1);
        queue(rig.devices[0], job.g);
        if (announced_first) ggml_backend_tensor_set_direct(job.x, 4, 4);
        ((float *)job.x->data)[1] = 9;
        if (!announced_first) ggml_backend_tensor_set_direct(job.x, 4, 4);
        ggml_backend_synchronize(rig.devices[0]);
        CHECK_ONE_RACE(WRITE_AFTER_READ);
        CHECK(reports[0].begin == 4 && reports[0].end == 8);
        CHECK_TEXT(reports[0].second.op, "tensor_set_direct");
    }
}

ABORTS(an_announcement_out_of_bounds, "out of bounds") {
    ggml_backend_tensor_set_direct(stored(rig.cpu, WIDTH, 1), 4, BYTES);
}

FERRY_TEST(a_queue_s_own_writes_are_not_raw) {
    struct job job = reading_in_place(WIDTH);
    ggml_backend_t device = rig.devices[0];
    fill(job.x, 1);
    for (int i = 0; i < 3; i++) {
        queue(device, job.g);
        ggml_backend_tensor_get_async(device, job.y, job.x->data, 0, BYTES);
    }
    ggml_backend_synchronize(device);
    CHECK_ALL(job.x, 8);
    CHECK_NO_RACE();
}

static bool copy_at_once(ggml_backend_t source UNUSED, ggml_backend_t target UNUSED, const tensor *from, tensor *to) {
    memcpy(to->data, from->data, ggml_nbytes(from));
    return true;
}

// A backend may decline a copy, so the sanitizer learns of one only afterwards, when it may have run already.
FERRY_TEST(a_queue_s_copy_is_not_raw_and_hides_no_raw_write) {
    ggml_backend_t device = DEVICE(.reads_host = true, .eager = true);
    device->iface.cpy_tensor_async = copy_at_once;
    tensor *sevens = stored(rig.cpu, WIDTH, 7);
    sanitize();
    struct job job = direct_doubling(device, stored(rig.cpu, WIDTH, 1));
    for (int writes_raw = 0; writes_raw < 2; writes_raw++) {
        queue(device, job.g);
        if (writes_raw) fill(job.x, 2);
        ggml_backend_tensor_copy_async(device, device, sevens, job.x);
        ggml_backend_synchronize(device);
        CHECK_RACES(writes_raw, WRITE_AFTER_READ);
    }
}

FERRY_TEST(the_gaps_of_a_view_may_be_written) {
    ggml_backend_t device = DISCRETE();
    tensor *t = stored(device, WIDTH, 0);
    static float rows[4][4];
    sanitize();
    ggml_backend_tensor_set_2d_async(device, t, rows, 0, sizeof rows[0], 2, sizeof rows[0], 2 * sizeof rows[0]);
    rows[1][0] = 1;
    CHECK_NO_RACE();
    ggml_backend_tensor_get(stored(rig.cpu, WIDTH, 0), rows[3], 0, sizeof rows[3]);
    rows[2][3] = 1;
    CHECK_ONE_RACE(WRITE_AFTER_READ);
}

FERRY_TEST(a_source_that_is_unmapped_in_flight_is_reported_without_a_crash) {
    ggml_backend_t device = DISCRETE(.eager = true);
    tensor *t = stored(device, WIDTH, 0);
    sanitize();
    void *source = map_pages(BYTES);
    make_read_only(source, BYTES);
    ggml_backend_tensor_set_async(device, t, source, 0, BYTES);
    unmap_pages(source, BYTES);
    ggml_backend_synchronize(device);
    CHECK_ONE_RACE(WRITE_AFTER_READ);
}

static struct job scheduled(int ring_depth) {
    ggml_backend_t device = DEVICE(.reads_host = true);
    ferry_sched_set_ring_depth(new_sched(), ring_depth);
    sanitize();
    tensor *x = input("x", 2 * WIDTH), *half = ggml_set_name(ggml_view_1d(rig.ctx, x, WIDTH, BYTES), "half");
    return allocated(job_of(x, on(device, times(2, half)), 2));
}

FERRY_TEST(a_scheduler_s_input_with_the_ring_off) {
    struct job job = scheduled(1);
    for (int x = 1; x <= ROUNDS; x++) submit(job, (float)x);
    ggml_backend_sched_synchronize(rig.sched);
    CHECK_EQ(ferry_sanitizer_repeat_count(), ROUNDS - 2);
    CHECK_ONE_RACE(WRITE_AFTER_READ);
    struct side read = reports[0].first;
    CHECK(!read.writes && read.split == 0 && read.clock == 1 && reports[0].end - reports[0].begin == BYTES);
    CHECK(printed("^ggml-sched-sanitize: RACE \\(write-after-read\\) on CPU\\[64, 128\\)\n"
                  "ggml-sched-sanitize:   first:  read by DEV0@1, split 0, op SCALE, tensor 'half' <- 'x'\n"
                  "ggml-sched-sanitize:   second: write by thread 1@[0-9]+, no split, op raw write, .*'x'\n"
                  "ggml-sched-sanitize:   missing edge: DEV0@1 -> thread 1, .*\n"
                  "ggml-sched-sanitize:   supplied by: ggml_backend_sched_synchronize"));
}

FERRY_TEST(a_scheduler_s_input_with_the_ring_on) {
    stream(scheduled(2));
    CHECK_NO_RACE();
}

// No hash can tell the host's write from the device's.
FERRY_TEST(an_input_that_the_last_graph_has_yet_to_write) {
    for (int depth = 1; depth <= 2; depth++) {
        ggml_backend_t device = DEVICE(.reads_host = true);
        ferry_sched_set_ring_depth(new_sched(), depth);
        sanitize();
        tensor *x = input("x", WIDTH), *doubled = on(device, ggml_scale_inplace(rig.ctx, x, 2));
        struct job job = allocated(job_of(x, on(device, times(1, doubled)), 2));
        submit(job, 1);
        submit(job, 2);
        CHECK_RACES(depth == 1, WRITE_AFTER_WRITE);
        rig_reopen();
    }
    CHECK_TEXT(reports[0].second.op, "raw write (presumed)");
}

// Ferry's scheduler makes these calls wait, so they race only with its protection off, as they would on stock.
FERRY_TEST(a_blocking_set_and_a_free_under_a_scheduler) {
    for (int depth = 1; depth <= 2; depth++) {
        ggml_backend_t device = DISCRETE();
        tensor *factor = ggml_set_name(vector(WIDTH), "factor");
        ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer_n(memory_of(device), &factor, 1);
        ferry_sched_set_ring_depth(new_sched(), depth);
        sanitize();
        struct job job = allocated(job_of(factor, times(2, factor), 2));
        submit(job, 1);
        submit(job, 1);
        CHECK_RACES(depth == 1, WRITE_AFTER_READ);
        ggml_backend_buffer_free(buffer);
        CHECK_RACES(depth == 1, FREE_IN_FLIGHT);
        rig_reopen();
    }
}
