// Happens-before with no scheduler. Each case makes a race, and then shows that the right call makes it go away.
#include "reports.h"

#include "ggml-impl.h"

#include <pthread.h>

enum { BYTES = WIDTH * sizeof(float) };

static float host[WIDTH], other_host[WIDTH];

static tensor *named(const char *name, ggml_backend_t backend) { return ggml_set_name(stored(backend, WIDTH, 1), name); }

// A second queue on the first device.
static ggml_backend_t second_queue(void) {
    return ggml_backend_dev_init(ggml_backend_get_device(rig.devices[0]), NULL);
}

static void by_set(tensor *t) { ggml_backend_tensor_set(t, host, 0, BYTES); }
static void by_rows(tensor *t) { ggml_backend_tensor_set_2d(t, host, 0, 8, 2, 32, 8); }
static void by_batch(tensor *t) { ggml_backend_tensor_set_n(&t, host, &(size_t){0}, &(size_t){8}, &(size_t){0}, 1); }
static void by_memset(tensor *t) { ggml_backend_tensor_memset(t, 0, 4, 4); }
static void by_clear(tensor *t) { ggml_backend_buffer_clear(t->buffer, 0); }
static void by_copy(tensor *t) { ggml_backend_tensor_copy(stored(rig.cpu, WIDTH, 0), t); }
static void by_buffer_copy(tensor *t) { CHECK(ggml_backend_buffer_copy_tensor(stored(rig.devices[0], WIDTH, 0), t)); }
static void by_announcement(tensor *t) { ggml_backend_tensor_set_direct(t, 0, BYTES); }
static void by_batched_copy(tensor *t) {
    ggml_backend_tensor_copy_n((const tensor *[]){stored(rig.devices[0], WIDTH, 0)}, &t, 1);
}

FERRY_TEST(every_blocking_write_to_a_weight_in_flight) {
    void (*const writers[])(tensor *) = {by_set,  by_rows,        by_batch,        by_memset,      by_clear,
                                         by_copy, by_buffer_copy, by_announcement, by_batched_copy};
    ggml_backend_t device = DISCRETE(.optional_slots = true);
    sanitize();
    struct job job = direct_doubling(device, as_weight(named("w", device)));
    for (int i = 0; i < COUNT(writers); i++) {
        now_trying("writer %d", i);
        queue(device, job.g);
        writers[i](job.x);
        CHECK_ONE_RACE(WRITE_AFTER_READ);
        ggml_backend_synchronize(device);
        writers[i](job.x);
        CHECK_NO_RACE();
    }
}

static void to_get(tensor *t) { ggml_backend_tensor_get(t, host, 0, BYTES); }
static void to_rows(tensor *t) { ggml_backend_tensor_get_2d(t, host, 0, 8, 2, 32, 8); }
static void to_copy(tensor *t) { ggml_backend_tensor_copy(t, stored(rig.cpu, WIDTH, 0)); }
static void to_batch(tensor *t) {
    ggml_backend_tensor_get_n((const tensor *[]){t}, host, &(size_t){0}, &(size_t){8}, &(size_t){0}, 1);
}

FERRY_TEST(every_blocking_read_of_a_result_in_flight) {
    void (*const readers[])(tensor *) = {to_get, to_rows, to_copy, to_batch};
    ggml_backend_t device = DISCRETE(.optional_slots = true);
    sanitize();
    struct job job = direct_doubling(device, named("x", device));
    for (int i = 0; i < COUNT(readers); i++) {
        now_trying("reader %d", i);
        queue(device, job.g);
        readers[i](job.x);
        CHECK_NO_RACE();
        readers[i](job.y);
        CHECK_ONE_RACE(READ_AFTER_WRITE);
        ggml_backend_synchronize(device);
        readers[i](job.y);
        CHECK_NO_RACE();
    }
}

FERRY_TEST(two_queues_need_an_event) {
    ggml_backend_t first = DISCRETE(), second = second_queue();
    ggml_backend_event_t event = ggml_backend_event_new(ggml_backend_get_device(first));
    tensor *t = named("t", first);
    sanitize();
    ggml_backend_tensor_set_async(first, t, host, 0, BYTES);
    ggml_backend_tensor_set_async(first, t, host, 0, BYTES);
    CHECK_NO_RACE();
    ggml_backend_tensor_set_async(second, t, host, 8, 8);
    CHECK_ONE_RACE(WRITE_AFTER_WRITE);
    CHECK_TEXT(reports[0].second.actor, "DEV0/2");
    CHECK(matches(reports[0].remedy, "event_record\\(event, DEV0\\).*event_wait\\(DEV0/2, event\\)"));
    CHECK(reports[0].begin == 8 && reports[0].end == 16 && reports[0].first.clock == 2);

    ggml_backend_event_record(event, first);
    ggml_backend_event_wait(second, event);
    ggml_backend_tensor_set_async(second, t, host, 0, BYTES);
    CHECK_NO_RACE();
    ggml_backend_event_free(event);
    ggml_backend_free(second);
}

FERRY_TEST(an_event_covers_only_the_work_before_it) {
    ggml_backend_t device = DISCRETE();
    ggml_backend_event_t event = ggml_backend_event_new(ggml_backend_get_device(device));
    tensor *before = named("before", device), *after = named("after", device);
    sanitize();
    ggml_backend_tensor_set_async(device, before, other_host, 0, BYTES);
    ggml_backend_event_record(event, device);
    ggml_backend_tensor_set_async(device, after, other_host, 0, BYTES);
    ggml_backend_event_synchronize(event);
    to_get(before);
    CHECK_NO_RACE();
    to_get(after);
    CHECK_ONE_RACE(READ_AFTER_WRITE);
    ggml_backend_event_free(event);
}

FERRY_TEST(edges_chain_across_backends_to_the_host) {
    ggml_backend_t a = DISCRETE(), b = DISCRETE(), c = DISCRETE();
    ggml_backend_event_t events[] = {ggml_backend_event_new(a->device), ggml_backend_event_new(b->device)};
    tensor *t = named("t", a);
    sanitize();
    for (int chained = 0; chained < 2; chained++) {
        ggml_backend_tensor_set_async(a, t, other_host, 0, BYTES);
        ggml_backend_event_record(events[0], a);
        if (chained) ggml_backend_event_wait(b, events[0]);
        ggml_backend_event_record(events[1], b);
        ggml_backend_event_wait(c, events[1]);
        ggml_backend_synchronize(c);
        to_get(t);
        CHECK_RACES(!chained, READ_AFTER_WRITE);
    }
    for (int i = 0; i < COUNT(events); i++) ggml_backend_event_free(events[i]);
}

FERRY_TEST(an_async_copy_orders_what_ggml_promises_and_no_more) {
    ggml_backend_t source = DISCRETE(), target = DISCRETE();
    sanitize();
    struct job produce = direct_doubling(source, named("x", source));
    struct job consume = direct_doubling(target, named("copy", target));
    for (int round = 0; round < 2; round++) {
        queue(source, produce.g);
        ggml_backend_tensor_copy_async(source, target, produce.y, consume.x);
        queue(target, consume.g);
        // The second copy does not wait for the first one's reader.
        CHECK_RACES(round, WRITE_AFTER_READ);
    }
    ggml_backend_synchronize(target);
    by_set(produce.x);
    CHECK_NO_RACE();
}

FERRY_TEST(host_memory_of_async_transfers) {
    ggml_backend_t device = DISCRETE(), other = DISCRETE();
    tensor *t = named("t", device), *u = named("u", other);
    sanitize();
    ggml_backend_tensor_get_async(device, t, host, 0, BYTES);
    ggml_backend_tensor_set_async(other, u, host + 4, 0, 8);
    CHECK_ONE_RACE(READ_AFTER_WRITE);
    CHECK_TEXT(reports[0].buffer, "host");
    CHECK(reports[0].begin == (uintptr_t)(host + 4) && reports[0].end == (uintptr_t)(host + 6));
    ggml_backend_synchronize(other);
    ggml_backend_synchronize(device);

    ggml_backend_tensor_set_async(other, u, host, 0, BYTES);
    to_get(t);
    CHECK_ONE_RACE(WRITE_AFTER_READ);
    ggml_backend_synchronize(other);
    to_get(t);
    CHECK_NO_RACE();
}

// Every second row, starting at `row`.
static tensor *alternate_rows(tensor *matrix, int row) {
    tensor *view = ggml_view_2d(rig.ctx, matrix, WIDTH, 4, 2 * BYTES, (size_t)row * BYTES);
    return ggml_set_name(view, row % 2 ? "odd" : "even");
}

FERRY_TEST(disjoint_rows_do_not_race) {
    ggml_backend_t first = DISCRETE(.optional_slots = true), second = second_queue();
    tensor *matrix = ggml_set_name(stored_3d(memory_of(first), WIDTH, 10, 1), "matrix");
    sanitize();
    queue(first, doubling_in_place(alternate_rows(matrix, 0)));
    queue(second, doubling_in_place(alternate_rows(matrix, 1)));
    ggml_backend_synchronize(second);
    ggml_backend_tensor_set(matrix, host, 3 * BYTES, BYTES);
    ggml_backend_tensor_set_2d(matrix, host, BYTES, 8, 4, 2 * BYTES, 8);
    CHECK_NO_RACE();

    // The first queue's later work on the gaps must not hide its earlier work on the rows.
    queue(first, doubling_in_place(alternate_rows(matrix, 1)));
    ggml_backend_tensor_get(matrix, host, 4 * BYTES + 8, 8);
    CHECK_ONE_RACE(READ_AFTER_WRITE);
    CHECK(reports[0].begin == 4 * BYTES + 8 && reports[0].end == 4 * BYTES + 16 && reports[0].first.clock == 1);
    CHECK_TEXT(reports[0].first.root, "matrix");
    ggml_backend_free(second);
}

FERRY_TEST(freeing_a_buffer_in_flight) {
    // An eager device has done the work, but the host cannot know that.
    ggml_backend_t device = DISCRETE(.eager = true);
    sanitize();
    for (int waits = 0; waits < 2; waits++) {
        tensor *t = vector(WIDTH);
        ggml_backend_buffer_t part = ggml_backend_buft_alloc_buffer_n(memory_of(device), &t, 1);
        ggml_backend_tensor_set_async(device, t, host, 0, BYTES);
        if (waits) ggml_backend_synchronize(device);
        ggml_backend_buffer_free(ggml_backend_multi_buffer_alloc_buffer(&part, 1));
        CHECK_RACES(!waits, FREE_IN_FLIGHT);
    }
}

FERRY_TEST(a_uid_with_moved_addresses) {
    ggml_backend_t device = DISCRETE();
    sanitize();
    struct job job = direct_doubling(device, named("x", device));
    tensor *inputs[] = {job.x, named("moved", device)};
    const struct {
        int uid, input, races;
    } steps[] = {{7, 0, 0}, {7, 0, 0}, {8, 1, 0}, {0, 0, 0}, {0, 1, 0}, {7, 1, 1}};
    for (int i = 0; i < COUNT(steps); i++) {
        now_trying("step %d", i);
        job.g->uid = (uint64_t)steps[i].uid;
        job.y->src[0] = inputs[steps[i].input];
        CHECK_EQ(ggml_backend_graph_compute(device, job.g), GGML_STATUS_SUCCESS);
        CHECK_RACES(steps[i].races, STALE_UID);
    }
    CHECK_TEXT(reports[0].second.tensor, "moved");
}

FERRY_TEST(a_graph_plan_is_checked_like_its_graph) {
    ggml_backend_t device = DISCRETE();
    sanitize();
    struct job job = direct_doubling(device, named("x", device));
    ggml_backend_graph_plan_t plan = ggml_backend_graph_plan_create(device, job.g);
    ggml_backend_graph_plan_compute(device, plan);
    to_get(job.y);
    CHECK_ONE_RACE(READ_AFTER_WRITE);
    ggml_backend_graph_plan_free(device, plan);
}

FERRY_TEST(a_synchronous_backend_needs_no_wait) {
    ggml_backend_t backends[] = {DEVICE(.synchronous = true), rig.cpu};
    sanitize();
    for (int i = 0; i < COUNT(backends); i++) {
        struct job job = direct_doubling(backends[i], named("x", backends[i]));
        queue(backends[i], job.g);
        fill(job.x, 5);
        ggml_backend_tensor_get_async(backends[i], job.y, host, 0, BYTES);
        by_set(job.y);
        CHECK_NO_RACE();
    }
}

FERRY_TEST(a_new_backend_inherits_nothing_from_a_freed_one) {
    tensor *t = named("t", DISCRETE());
    sanitize();
    for (int i = 0; i < 3; i++) {
        ggml_backend_t backend = second_queue();
        ggml_backend_tensor_set_async(backend, t, host, 0, BYTES);
        ggml_backend_free(backend);
    }
    by_set(t);
    CHECK_NO_RACE();
}

static struct job shared_job;

static void on_a_thread(void *(*work)(void *)) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static void *submit_shared(void *unused UNUSED) { return queue(rig.devices[0], shared_job.g), NULL; }
static void *await_shared(void *unused UNUSED) { return ggml_backend_synchronize(rig.devices[0]), NULL; }
static void *write_shared(void *unused UNUSED) { return by_set(shared_job.x), NULL; }

FERRY_TEST(threads_may_hand_work_over) {
    ggml_backend_t device = DISCRETE();
    sanitize();
    shared_job = direct_doubling(device, named("x", device));
    for (int waits = 0; waits < 2; waits++) {
        on_a_thread(submit_shared);
        if (waits) on_a_thread(await_shared);
        on_a_thread(write_shared);
        CHECK_RACES(!waits, WRITE_AFTER_READ);
    }
}

static void write_during_compute(enum mock_call call) {
    if (call == MOCK_COMPUTE) on_a_thread(write_shared);
}

FERRY_TEST(calls_that_overlap_on_two_threads_race) {
    sanitize();
    shared_job = direct_doubling(rig.cpu, named("x", rig.cpu));
    queue(rig.cpu, shared_job.g);
    on_a_thread(write_shared);
    CHECK_NO_RACE();
    mock.on_call = write_during_compute;
    queue(rig.cpu, shared_job.g);
    CHECK_ONE_RACE(WRITE_AFTER_READ);
    CHECK_TEXT(reports[0].first.actor, "thread 1");
    CHECK_TEXT(reports[0].second.actor, "thread 3");
}
