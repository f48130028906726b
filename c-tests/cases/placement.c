// Managed and system memory, from the public calls down to the doubles of both drivers.
#include "driver.h"
#include "reports.h"
#include "sharing.h"
#include "system.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// BIG is above the threshold for managed memory on a machine with RAM.
enum { RAM = 2 << 20, BIG = 1 << 20, BIG_FLOATS = BIG / sizeof(float) };

enum kind { CUDA_MANAGED, HIP_MANAGED, PAGEABLE, REGISTERED };

static ggml_backend_t cuda_device(void) { return DISCRETE(.registry = "CUDA", .optional_slots = true); }

static size_t device_memory = RAM;

static void report_memory(ggml_backend_dev_t device UNUSED, size_t *available, size_t *total) {
    *available = *total = device_memory;
}

// A device on which buffers of BIG bytes get memory of that kind. ggml calls each a discrete GPU.
static ggml_backend_t device_with(enum kind kind) {
    mock_ram(RAM, RAM);
    mock_sharing.integrated = mock_sharing.managed = kind == CUDA_MANAGED || kind == HIP_MANAGED;
    mock_sharing.pageable = kind == PAGEABLE;
    mock_sharing.registers = kind == PAGEABLE || kind == REGISTERED;
    if (mock_sharing.registers) setenv("FERRY_SYSTEM_MEMORY", "large", 1), setenv("FERRY_SYSTEM_MEMORY_MIN", "1M", 1);
    ggml_backend_t device = kind == HIP_MANAGED ? DISCRETE(.registry = "ROCm") : cuda_device();
    device->device->iface.get_memory = report_memory;
    return kind == HIP_MANAGED ? mock_hip_attach(device) : mock_cuda_attach(device);
}

static ggml_backend_buffer_t big_buffer(ggml_backend_t device) {
    return ggml_backend_buft_alloc_buffer(memory_of(device), BIG);
}

// Puts a tensor `offset` bytes into the buffer.
static tensor *place(tensor *t, ggml_backend_buffer_t buffer, size_t offset) {
    CHECK_EQ(ggml_backend_tensor_alloc(buffer, t, (char *)ggml_backend_buffer_get_base(buffer) + offset), 0);
    return t;
}

static tensor *in_ram(ggml_backend_t device, float value) {
    tensor *t = place(vector(WIDTH), owned_buffer(big_buffer(device)), 0);
    CHECK(ferry_buffer_host_ptr(t->buffer) == t->data);
    fill(t, value);
    return t;
}

// Queues t += 1, which no scheduler knows of.
static void queue_increment(ggml_backend_t backend, tensor *t) {
    tensor *sum = ggml_add_inplace(rig.ctx, t, stored(backend, WIDTH, 1));
    CHECK_EQ(ggml_backend_view_init(sum), GGML_STATUS_SUCCESS);
    CHECK_EQ(ggml_backend_graph_compute_async(backend, GRAPH(sum)), GGML_STATUS_SUCCESS);
}

static const float SEVENS[WIDTH] = {7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7};

// Every way to read and write a buffer, whatever memory it got.
static void exercise(ggml_backend_t device, ggml_backend_buffer_t buffer) {
    CHECK(buffer && ggml_backend_buffer_get_type(buffer) == memory_of(device) && !ggml_backend_buffer_is_host(buffer));
    tensor *first = place(vector(WIDTH), buffer, 0), *last = place(vector(WIDTH), buffer, BIG - sizeof SEVENS);
    fill(last, 3);
    ggml_backend_buffer_clear(buffer, 0);
    CHECK_ALL(last, 0);
    ggml_backend_tensor_set_async(device, first, SEVENS, 0, sizeof SEVENS);
    queue_increment(device, first);
    ggml_backend_synchronize(device);
    ggml_backend_tensor_copy(first, last);
    CHECK_ALL(last, 8);
    ggml_backend_tensor_memset(first, 0, 0, sizeof SEVENS);
    CHECK_ALL(first, 0);

    tensor *others[] = {stored(device, WIDTH, 5), stored(rig.cpu, WIDTH, 5)};
    for (int i = 0; i < COUNT(others); i++) {
        ggml_backend_tensor_copy(others[i], first);
        ggml_backend_tensor_copy(last, others[i]);
        CHECK_ALL(first, 5);
        CHECK_ALL(others[i], 8);
        fill(first, 0);
    }
}

// Fails each call of the driver in turn, and then none. `names` must all have been among those that failed.
static void survive_each_failure(enum kind kind, const char *const *names) {
    char failed[2048] = "";
    for (long call = 1;; call++) {
        rig_reopen();
        ggml_backend_t device = device_with(kind);
        mock_failures.calls = 0, mock_failures.failing_call = call, mock_failures.failed = NULL;
        now_trying("a failure of call %ld", call);
        size_t registered = mock_cuda.registered_bytes;
        ggml_backend_buffer_t buffer = big_buffer(device);
        CHECK(buffer);
        bool is_in_ram = ferry_buffer_host_ptr(buffer);
        CHECK_EQ(ferry_buffer_is_managed(buffer), is_in_ram && mock_sharing.managed);
        CHECK_EQ(mock.live_buffers, !is_in_ram);
        exercise(device, buffer);
        ggml_backend_buffer_free(buffer);
        CHECK_EQ(mock_sharing.hip_error, 0);
        if (mock_sharing.managed_block) {
            CHECK(logged(GGML_LOG_LEVEL_WARN, "memory is kept"));
            mock_managed_free(mock_sharing.managed_block);
        }
        if (!mock_failures.failed) {
            CHECK(is_in_ram && !logged(GGML_LOG_LEVEL_WARN, ".") && mock_cuda.registered_bytes == registered);
            break;
        }
        // A warning is not repeated.
        CHECK(is_in_ram || logged(GGML_LOG_LEVEL_WARN, "failed with error") || strstr(failed, mock_failures.failed));
        strcat(failed, mock_failures.failed);
    }
    for (; *names; names++) CHECK(strstr(failed, *names));
}
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

FERRY_TEST(cuda_managed_memory_survives_each_failure) {
    survive_each_failure(CUDA_MANAGED, NAMES("cuCtxGetCurrent", "cuCtxPushCurrent", "cuCtxGetDevice",
                                             "cuDeviceGetAttribute", "cuMemAllocManaged", "cuMemFree"));
}

FERRY_TEST(hip_managed_memory_survives_each_failure) {
    survive_each_failure(HIP_MANAGED, NAMES("hipGetDevice", "hipSetDevice", "hipDeviceGetAttribute", "hipMallocManaged",
                                            "hipMemAdvise", "hipFree"));
}

FERRY_TEST(pageable_memory_survives_each_failure) {
    survive_each_failure(PAGEABLE, NAMES("cuMemAdvise", "cuMemAlloc", "cuMemFree"));
}

FERRY_TEST(registered_memory_survives_each_failure) {
    survive_each_failure(REGISTERED, NAMES("cuMemHostRegister", "cuMemHostGetDevicePointer", "cuMemHostUnregister"));
}

// Which memory a buffer gets.

static void check_ordinary(ggml_backend_t device, size_t size) {
    ggml_backend_buffer_t buffer = owned_buffer(ggml_backend_buft_alloc_buffer(memory_of(device), size));
    CHECK(!ferry_buffer_is_managed(buffer) && !ferry_buffer_host_ptr(buffer));
}

FERRY_TEST(only_a_large_buffer_of_an_integrated_gpu_is_managed) {
    ggml_backend_t device = device_with(CUDA_MANAGED);
    check_ordinary(device, RAM * 45 / 100);
    CHECK_EQ(mock_failures.calls, 0);
    check_ordinary(device, RAM + 1);
    CHECK(logged(GGML_LOG_LEVEL_INFO, "go to ordinary memory: only 2.00 MiB of RAM"));
    mock_sharing.integrated = false;
    check_ordinary(device, BIG);
    mock_sharing.integrated = true, mock_sharing.managed = false;
    check_ordinary(device, BIG);
    mock_sharing.managed = true;
    CHECK(!ferry_buffer_is_managed(
        owned_buffer(ggml_backend_buft_alloc_buffer(ggml_backend_dev_host_buffer_type(device->device), BIG))));
    CHECK(ferry_buffer_is_managed(owned_buffer(big_buffer(device))));
    CHECK(logged(GGML_LOG_LEVEL_INFO, "1.00 MiB of DEV0 go to managed memory: the GPU is integrated"));
}

FERRY_TEST(freeing_a_managed_buffer_under_pending_work_is_reported) {
    ggml_backend_t device = device_with(CUDA_MANAGED);
    sanitize();
    tensor *t = vector(BIG_FLOATS);
    ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer_n(memory_of(device), &t, 1);
    CHECK(ferry_buffer_is_managed(buffer));
    static float value;
    ggml_backend_tensor_get_async(device, t, &value, 0, sizeof value);
    ggml_backend_buffer_free(buffer);
    CHECK_RACES(1, FREE_IN_FLIGHT);
    ggml_backend_synchronize(device);
}

static bool is_managed_as(ggml_backend_t device, const char *name) {
    tensor *t = ggml_set_name(vector(BIG_FLOATS), name);
    return ferry_buffer_is_managed(owned_buffer(ggml_backend_buft_alloc_buffer_n(memory_of(device), &t, 1)));
}

static bool is_compute_buffer_managed(ggml_backend_buffer_type_t type) {
    tensor *x = input("x", BIG_FLOATS);
    ggml_gallocr_t allocator = ggml_gallocr_new(type);
    CHECK(ggml_gallocr_alloc_graph(allocator, GRAPH(times(2, x))));
    bool is_managed = ferry_buffer_is_managed(x->buffer);
    ggml_gallocr_free(allocator);
    return is_managed;
}

static ggml_backend_buffer_t allocate_on_first_device(ggml_backend_buffer_type_t type UNUSED, size_t size) {
    return ggml_backend_buft_alloc_buffer(memory_of(rig.devices[0]), size);
}

FERRY_TEST(only_weights_are_managed_unasked) {
    ggml_backend_t device = device_with(HIP_MANAGED);
    CHECK(!is_managed_as(device, "cache_k_l0") && !is_managed_as(device, "dsv4_csa_state_kv_l0"));
    CHECK(!is_compute_buffer_managed(memory_of(device)));
    // As the meta backend does, this type gets its memory from another.
    ggml_backend_buffer_type_t wrapper = memory_of(DEVICE());
    wrapper->iface.alloc_buffer = allocate_on_first_device;
    CHECK(!is_compute_buffer_managed(wrapper));
    CHECK(is_managed_as(device, "blk.0.attn_kv_b.weight") && !logged(GGML_LOG_LEVEL_WARN, "."));
}

FERRY_TEST(forcing_managed_memory_on_rocm_works_and_warns) {
    setenv("GGML_CUDA_ENABLE_UNIFIED_MEMORY", "1", 1);
    CHECK(is_compute_buffer_managed(memory_of(device_with(HIP_MANAGED))));
    CHECK(logged(GGML_LOG_LEVEL_WARN, "GGML_CUDA_ENABLE_UNIFIED_MEMORY .* wrong results"));
}

static const char *thor(ggml_backend_dev_t device UNUSED) { return "NVIDIA Thor"; }

FERRY_TEST(weights_stay_out_of_managed_memory_that_the_gpu_does_not_cache) {
    ggml_backend_t device = device_with(CUDA_MANAGED);
    device->device->iface.get_description = thor;
    check_ordinary(device, BIG);
    CHECK(logged(GGML_LOG_LEVEL_INFO, "does not cache managed memory"));
}

FERRY_TEST(a_buffer_that_fits_the_carve_out_stays_there) {
    device_memory = 3 * RAM;
    ggml_backend_t device = device_with(HIP_MANAGED);
    check_ordinary(device, BIG);
    CHECK(logged(GGML_LOG_LEVEL_INFO, "free in the firmware's carve-out"));
}

FERRY_TEST(ggmls_variable_forces_managed_memory) {
    setenv("GGML_CUDA_ENABLE_UNIFIED_MEMORY", "1", 1);
    CHECK(ferry_buffer_is_managed(stored(device_with(CUDA_MANAGED), WIDTH, 0)->buffer));
    CHECK(!logged(GGML_LOG_LEVEL_WARN, "."));
}

FERRY_TEST(rocm_memory_is_coarse_grained_and_the_current_device_is_kept) {
    ggml_backend_buffer_t buffer = big_buffer(device_with(HIP_MANAGED));
    CHECK(mock_sharing.is_coarse_grained);
    mock_sharing.hip_device = 0;
    ggml_backend_buffer_free(buffer);
    CHECK(!mock_sharing.managed_block && mock_sharing.hip_device == 0);
}

FERRY_TEST(pageable_access_is_preferred_to_registration) {
    in_ram(device_with(PAGEABLE), 0);
    CHECK(mock_cuda.register_calls == 0 && mock_sharing.pageable_advice == 2);
}

FERRY_TEST(pageable_access_can_be_declined) {
    setenv("FERRY_PAGEABLE_ACCESS", "off", 1);
    in_ram(device_with(PAGEABLE), 0);
    CHECK(ferry_pinned_bytes() == BIG && mock_sharing.pageable_advice == 0);
}

FERRY_TEST(a_device_without_system_memory_gets_its_own) {
    ggml_backend_t device = device_with(REGISTERED);
    check_ordinary(DEVICE(.registry = "SYCL"), BIG);
    check_ordinary(DEVICE(.registry = "OpenCL"), BIG);
    mock_cuda.maps_elsewhere = true;
    check_ordinary(device, BIG);
    mock_sharing.registers = false;
    check_ordinary(device, BIG);
    CHECK(mock_cuda.register_calls == 1 && mock_cuda.registered_bytes == 0);
}

FERRY_TEST(only_what_no_longer_fits_spills) {
    ggml_backend_t device = device_with(REGISTERED);
    setenv("FERRY_SYSTEM_MEMORY", "spill", 1), setenv("FERRY_MEMORY_LIMIT", "DEV0=1.5M", 1);
    check_ordinary(device, BIG);
    in_ram(device, 0);
    CHECK(logged(GGML_LOG_LEVEL_INFO, "registered system memory: only 0.50 MiB are free"));
    check_ordinary(device, BIG / 4);
    mock.fail_allocation = mock.calls[MOCK_ALLOC_BUFFER] + 1;
    CHECK(ferry_buffer_host_ptr(owned_buffer(ggml_backend_alloc_buffer(device, 64))));
    CHECK(!ggml_backend_alloc_buffer(device, RAM + 1));
    CHECK(logged(GGML_LOG_LEVEL_ERROR, "of RAM are available") && logged(GGML_LOG_LEVEL_ERROR, "FERRY_MEMORY_LIMIT"));
}

FERRY_TEST(a_list_that_is_cut_into_small_buffers_is_still_large) {
    device_with(REGISTERED);
    ggml_backend_t device = DISCRETE(.registry = "CUDA", .max_buffer = BIG / 2);
    tensor *tensors[] = {vector(BIG_FLOATS / 2), vector(BIG_FLOATS / 2)};
    ggml_backend_buffer_t all = owned_buffer(ggml_backend_buft_alloc_buffer_n(memory_of(device), tensors, 2));
    CHECK(!ferry_buffer_host_ptr(all));
    for (int i = 0; i < COUNT(tensors); i++) CHECK(ferry_buffer_host_ptr(tensors[i]->buffer) == tensors[i]->data);
}

// Using it.

FERRY_TEST(the_padding_of_quantized_weights_is_zero) {
    ggml_backend_buffer_t buffer = owned_buffer(big_buffer(device_with(CUDA_MANAGED)));
    tensor *t = place(ggml_new_tensor_1d(rig.ctx, GGML_TYPE_Q8_0, 32), buffer, 0);
    const unsigned char *end = (unsigned char *)ferry_buffer_host_ptr(buffer) + ggml_nbytes(t);
    for (int i = -1; i <= MOCK_ROW_PADDING; i++) CHECK_EQ(end[i], i >= 0 && i < MOCK_ROW_PADDING ? 0 : 0xff);
}

FERRY_TEST(both_ways_of_loading_are_host_copies) {
    static char weights[BIG];
    ggml_backend_t device = device_with(CUDA_MANAGED), loader = ggml_backend_dev_init(device->device, NULL);
    tensor *t = stored_3d(memory_of(device), BIG_FLOATS, 1, 1);
    ggml_backend_event_t event = ggml_backend_event_new(device->device);
    for (int round = 0; round < 4; round++) {
        for (int i = 0; i < BIG; i++) weights[i] = (char)(i % 251 + round);
        if (round == 0) ggml_backend_tensor_set(t, weights, 0, BIG);
        if (round > 0) ggml_backend_tensor_set_async(loader, t, weights, 0, BIG);
        ggml_backend_event_record(event, loader);
        CHECK(!memcmp(ferry_buffer_host_ptr(t->buffer), weights, BIG));
    }
    CHECK_EQ(mock.calls[MOCK_SET] + mock.calls[MOCK_SET_ASYNC] + mock.calls[MOCK_SYNCHRONIZE] + ferry_pinned_bytes(),
             0);
    ggml_backend_event_free(event);
    ggml_backend_free(loader);
}

FERRY_TEST(an_asynchronous_write_stays_behind_whatever_its_queue_holds) {
    ggml_backend_t device = device_with(CUDA_MANAGED);
    tensor *t = in_ram(device, 0), *copy = stored(device, WIDTH, 0);
    ggml_backend_event_t event = ggml_backend_event_new(device->device);
    for (int earlier = 0; earlier < 4; earlier++) {
        now_trying("earlier work %d", earlier);
        ggml_backend_t queue = ggml_backend_dev_init(device->device, NULL);
        float read[WIDTH] = {0};
        fill(t, 1), fill(copy, 0);
        if (earlier == 0) queue_increment(queue, t);
        if (earlier == 1) ggml_backend_tensor_get_async(queue, t, read, 0, sizeof read);
        if (earlier == 2) ggml_backend_tensor_copy_async(queue, device, t, copy);
        if (earlier == 3)
            queue_increment(device, t), ggml_backend_event_record(event, device), ggml_backend_event_wait(queue, event);
        ggml_backend_tensor_set_async(queue, t, SEVENS, 0, sizeof SEVENS);
        ggml_backend_free(queue);
        ggml_backend_synchronize(device);
        CHECK_ALL(t, 7);
        CHECK_ALL(copy, earlier == 2);
        CHECK_EQ(read[0], earlier == 1);
    }
    ggml_backend_event_free(event);
}

static void rewrite_weights_in_flight(bool through_new_queue) {
    ggml_backend_t device = device_with(CUDA_MANAGED), loader = ggml_backend_dev_init(device->device, NULL);
    new_sched();
    tensor *w = in_ram(device, 3), *x = input("x", WIDTH);
    submit(allocated(job_of(x, on(device, ggml_mul(rig.ctx, x, w)), 3)), 1);
    if (through_new_queue) ggml_backend_tensor_set_async(loader, w, SEVENS, 0, sizeof SEVENS);
    if (!through_new_queue) fill(w, 7);
    check_submitted();
    ggml_backend_free(loader);
}

DEFINE_CASE(a_blocking_fill_waits_for_scheduled_readers, true, true, NULL, NULL) { rewrite_weights_in_flight(false); }
DEFINE_CASE(an_asynchronous_fill_waits_for_scheduled_readers, true, true, NULL, NULL) {
    rewrite_weights_in_flight(true);
}

static void free_under_queued_work(enum kind kind) {
    ggml_backend_t device = device_with(kind);
    ggml_backend_buffer_t buffer = big_buffer(device);
    CHECK(ferry_buffer_host_ptr(buffer));
    queue_increment(device, place(vector(WIDTH), buffer, 0));
    ggml_backend_buffer_free(buffer);
    CHECK(!mock_is_busy(device) && ferry_pinned_bytes() == 0 && !mock_sharing.managed_block);
}

FERRY_TEST(memory_is_freed_after_the_work_that_uses_it) {
    mock_cuda.is_full = true;
    free_under_queued_work(REGISTERED);
}

static void free_during_capture(enum kind kind) {
    mock_sharing.is_capturing = true;
    free_under_queued_work(kind);
}

FERRY_TEST(freeing_managed_memory_spares_a_capture) { free_during_capture(CUDA_MANAGED); }
FERRY_TEST(freeing_pageable_memory_spares_a_capture) { free_during_capture(PAGEABLE); }
FERRY_TEST(freeing_registered_memory_spares_a_capture) { free_during_capture(REGISTERED); }
FERRY_TEST(freeing_rocm_memory_spares_a_capture) { free_during_capture(HIP_MANAGED); }

FERRY_TEST(the_toolkits_stub_is_not_taken_for_the_driver) {
    mock_cuda.has_stub = true;
    in_ram(device_with(CUDA_MANAGED), 0);
}

// The mock's slots fail on any tensor that is not in the device's own memory. Each bit of `moved` moves one tensor.
static void mixed_tensors(ggml_backend_t device, int moved, tensor **tensors, int n) {
    for (int i = 0; i < n; i++) tensors[i] = moved >> i & 1 ? in_ram(device, i) : stored(device, WIDTH, i);
}

FERRY_TEST(a_batch_of_copies_may_mix_moved_and_ordinary_buffers) {
    for (int moved = 0; moved < 16; moved++) {
        rig_reopen();
        now_trying("moved tensors %#x", moved);
        tensor *t[4];
        mixed_tensors(device_with(REGISTERED), moved, t, COUNT(t));
        // Each copy reads what the one before it wrote.
        ggml_backend_tensor_copy_n((const tensor *const *)t, t + 1, 3);
        for (int i = 0; i < COUNT(t); i++) CHECK_ALL(t[i], 0);
        CHECK(moved || mock.calls[MOCK_COPY_N] == 1);
    }
}

FERRY_TEST(a_batch_of_transfers_may_mix_moved_and_ordinary_buffers) {
    const size_t row = sizeof SEVENS, offsets[] = {0, 0, 0}, sizes[] = {row, row, row}, places[] = {0, row, 2 * row};
    for (int moved = 0; moved < 8; moved++) {
        rig_reopen();
        now_trying("moved tensors %#x", moved);
        tensor *t[3];
        float values[3][WIDTH];
        mixed_tensors(device_with(REGISTERED), moved, t, COUNT(t));
        ggml_backend_tensor_get_n((const tensor *const *)t, values, offsets, sizes, places, 3);
        for (int i = 0; i < 3 * WIDTH; i++) CHECK_EQ(values[i / WIDTH][i % WIDTH]++, i / WIDTH);
        ggml_backend_tensor_set_n(t, values, offsets, sizes, places, 3);
        for (int i = 0; i < COUNT(t); i++) CHECK_ALL(t[i], i + 1);
    }
}

FERRY_TEST(a_buffers_own_copy_takes_a_moved_source_or_target) {
    for (int moved = 1; moved < 4; moved++) {
        rig_reopen();
        tensor *t[2];
        mixed_tensors(device_with(REGISTERED), moved, t, COUNT(t));
        CHECK(ggml_backend_buffer_copy_tensor(t[1], t[0]));
        CHECK_ALL(t[0], 1);
    }
}

FERRY_TEST(copies_between_devices_stay_queued_and_ordered) {
    ggml_backend_t source = device_with(REGISTERED), target = cuda_device();
    for (int ends = 1; ends <= 3; ends++) {
        for (int source_first = 0; source_first <= 1; source_first++) {
            now_trying("ends in RAM %d, source first %d", ends, source_first);
            tensor *from = ends & 1 ? in_ram(source, 1) : stored(source, WIDTH, 1);
            tensor *to = ends & 2 ? in_ram(target, 0) : stored(target, WIDTH, 0);
            long stalls = mock.stalls;
            queue_increment(source, from);
            ggml_backend_tensor_copy_async(source, target, from, to);
            queue_increment(source, from);
            queue_increment(target, to);
            CHECK_EQ(mock.stalls, stalls);
            ggml_backend_synchronize(source_first ? source : target);
            ggml_backend_synchronize(source_first ? target : source);
            CHECK_ALL(to, 3);
        }
    }
}

FERRY_TEST(a_copy_out_of_pageable_memory_is_not_queued) {
    ggml_backend_t source = device_with(PAGEABLE), target = cuda_device();
    tensor *from = in_ram(source, 1), *to = stored(target, WIDTH, 0);
    queue_increment(source, from);
    ggml_backend_tensor_copy_async(source, target, from, to);
    CHECK_ALL(to, 2);
}

FERRY_TEST(a_scheduler_computes_across_devices_in_system_memory) {
    ggml_backend_t first = device_with(REGISTERED), second = cuda_device();
    setenv("FERRY_SYSTEM_MEMORY_MIN", "0", 1);
    new_sched();
    tensor *x = input("x", WIDTH);
    struct job job = allocated(job_of(x, on(second, times(3, on(first, times(2, x)))), 6));
    CHECK(ferry_buffer_host_ptr(job.y->buffer));
    submit(job, 1);
    CHECK_EQ(mock.stalls, 0);
    stream(job);
}

// Mapped sources.

#ifdef __linux__
#include <sys/mman.h>

// How many of these pages the process has mapped in.
static int present_pages(const char *start, size_t size) {
    int map = open("/proc/self/pagemap", O_RDONLY), present = 0;
    for (size_t page = (size_t)getpagesize(), at = (size_t)start; at < (size_t)start + size; at += page) {
        uint64_t entry;
        CHECK_EQ(pread(map, &entry, sizeof entry, (off_t)(at / page * sizeof entry)), sizeof entry);
        present += (int)(entry >> 63);
    }
    close(map);
    return present;
}

LINUX_TEST(a_mapped_source_is_let_go_and_loses_nothing) {
    ggml_backend_t device = device_with(CUDA_MANAGED);
    tensor *managed = stored_3d(memory_of(device), BIG_FLOATS, 1, 1),
           *ordinary = stored_3d(memory_of(device), BIG_FLOATS / 2, 1, 1);
    const int kinds[] = {MAP_SHARED, MAP_PRIVATE, MAP_PRIVATE | MAP_ANONYMOUS};
    for (int i = 0; i < COUNT(kinds); i++) {
        now_trying("mapping %#x", kinds[i]);
        char path[] = "weights-XXXXXX";
        int file = mkstemp(path);
        CHECK_EQ(ftruncate(file, BIG), 0);
        char *source = memset(mmap(NULL, BIG, PROT_READ | PROT_WRITE, kinds[i], file, 0), 1 + i, BIG);
        ggml_backend_tensor_set(ordinary, source, 0, BIG / 2);
        int before = present_pages(source, BIG);
        ggml_backend_tensor_set(managed, source, 0, BIG);
        int after = present_pages(source, BIG);
        unlink(path);
        CHECK_EQ(before, BIG / getpagesize());
        if (kinds[i] == MAP_SHARED) CHECK_EQ(after, 0);
        CHECK(source[BIG / 2] == 1 + i && !memcmp(source, managed->data, BIG));
        munmap(source, BIG);
        close(file);
    }
}
#endif

// The rest of AMD's double.

FERRY_TEST(rocm_stages_large_copies_through_registered_memory) {
    enum { BYTES = 32 << 20 };
    static char sent[BYTES], received[BYTES];
    setenv("FERRY_STAGING_PIECE", "256K", 1), setenv("FERRY_STAGING_DEPTH", "4", 1),
        setenv("FERRY_PIN_LIMIT", "off", 1);
    tensor *t = stored_3d(memory_of(mock_hip_attach(DISCRETE(.registry = "ROCm"))), BYTES / sizeof(float), 1, 1);
    for (int i = 0; i < BYTES; i += 1000) sent[i] = (char)(i / 1000);
    ggml_backend_tensor_set(t, sent, 0, BYTES);
    ggml_backend_tensor_get(t, received, 0, BYTES);
    CHECK(!memcmp(sent, received, BYTES));
    CHECK(mock_sharing.hip_registered >= RING_BYTES && mock_sharing.hip_device == 0 && mock_sharing.hip_error == 0);
    // The ring's queue and events last as long as the process.
    mock.live_backends -= 1, mock.live_events -= RING_DEPTH;
}
