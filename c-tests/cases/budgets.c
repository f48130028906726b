// Budgets and limits, from the backend's report and the kernel's files to the public calls.
#include "driver.h"
#include "rig.h"
#include "sharing.h"
#include "system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct report {
    ggml_backend_dev_t device;
    enum ggml_backend_dev_type type;
    size_t available, total;
} reports[4];

static const struct report *report_of(ggml_backend_dev_t device) {
    const struct report *report = reports;
    while (report->device != device) report++;
    return report;
}

static enum ggml_backend_dev_type reported_type(ggml_backend_dev_t device) { return report_of(device)->type; }

static void reported_memory(ggml_backend_dev_t device, size_t *available, size_t *total) {
    *available = report_of(device)->available, *total = report_of(device)->total;
}

static void reported_props(ggml_backend_dev_t device, struct ggml_backend_dev_props *props) {
    reported_memory(device, &props->memory_free, &props->memory_total);
    props->device_id = "0000:c6:00.0";
}

#define REPORTING(registry, type, available, total)                                                                    \
    reporting(registry, GGML_BACKEND_DEVICE_TYPE_##type, available, total)
static ggml_backend_dev_t reporting(const char *registry, enum ggml_backend_dev_type type, size_t available,
                                    size_t total) {
    ggml_backend_dev_t device = DEVICE(.registry = registry)->device;
    reports[rig.n_devices - 1] = (struct report){device, type, available, total};
    device->iface.get_type = reported_type;
    device->iface.get_memory = reported_memory;
    device->iface.get_props = reported_props;
    return device;
}

static struct ferry_budget budget_of(ggml_backend_dev_t device) {
    struct ferry_budget budget;
    bool is_known = ferry_budget_get(device, &budget, sizeof budget);
    CHECK_EQ(is_known, budget.pool != FERRY_POOL_UNKNOWN);
    return budget;
}

// Also checks that both of ggml's calls tell the engine `offered`.
static void check_budget(ggml_backend_dev_t device, const char *pool, const char *certainty, size_t available,
                         size_t offered) {
    struct ferry_budget budget = budget_of(device);
    CHECK_TEXT(ferry_budget_pool_name(budget.pool), pool);
    CHECK_TEXT(ferry_budget_certainty_name(budget.certainty), certainty);
    CHECK_EQ(budget.free, available);
    CHECK_EQ(budget.offered, offered);
    size_t told, total;
    struct ggml_backend_dev_props props;
    ggml_backend_dev_memory(device, &told, &total);
    ggml_backend_dev_get_props(device, &props);
    CHECK(told == offered && props.memory_free == offered && total == budget.total && props.memory_total == total);
}

static struct ferry_shortfall shortfall_of(ggml_backend_dev_t one, size_t bytes, ggml_backend_dev_t other,
                                           size_t more) {
    const ggml_backend_dev_t devices[] = {one, other};
    const size_t sizes[] = {bytes, more};
    struct ferry_shortfall shortfall = {.bytes = 1};
    bool fits = ferry_budget_fits(devices, sizes, 2, &shortfall, sizeof shortfall);
    CHECK_EQ(fits, shortfall.bytes == 0);
    CHECK_EQ(ferry_budget_fits(devices, sizes, 2, NULL, 0), fits);
    return shortfall;
}

static ggml_backend_buffer_t allocate(ggml_backend_dev_t device, size_t size) {
    return ggml_backend_buft_alloc_buffer(ggml_backend_dev_buffer_type(device), size);
}

FERRY_TEST(shared_ram_counts_once) {
    mock_ram(GIB(14), GIB(16));
    ggml_backend_dev_t gpu = REPORTING(NULL, IGPU, GIB(14), GIB(16));
    check_budget(gpu, "shared", "measured", GIB(14), GIB(12));
    struct ferry_shortfall shortfall = shortfall_of(gpu, GIB(12), NULL, GIB(6));
    CHECK(!shortfall.device && shortfall.pool == FERRY_POOL_SHARED && shortfall.bytes == GIB(4));
    CHECK_EQ(shortfall_of(gpu, GIB(12), rig.cpu->device, GIB(2)).bytes, 0);
    REPORTING(NULL, IGPU, GIB(14), GIB(16));
    check_budget(gpu, "shared", "measured", GIB(14), GIB(6));
}

static void mock_number(const char *path, size_t number) {
    char text[32];
    snprintf(text, sizeof text, "%zu\n", number);
    mock_file(path, text);
}

static void mock_amdgpu(size_t carve_out, size_t used, size_t window) {
    mock_number("/sys/bus/pci/devices/0000:c6:00.0/mem_info_vram_total", carve_out);
    mock_number("/sys/bus/pci/devices/0000:c6:00.0/mem_info_vram_used", used);
    mock_number("/sys/bus/pci/devices/0000:c6:00.0/mem_info_gtt_total", window);
}

LINUX_TEST(a_carve_outs_free_bytes_are_the_kernels_and_not_the_hosts) {
    mock_ram(MIB(22323), GIB(31));
    ggml_backend_dev_t gpu = REPORTING("ROCm", IGPU, MIB(22323), GIB(96));
    mock_amdgpu(GIB(96), GIB(20), GIB(16));
    check_budget(gpu, "carve-out", "measured", GIB(76), GIB(76));
    CHECK_EQ(shortfall_of(gpu, GIB(77), NULL, GIB(20)).bytes, GIB(1));
    mock_amdgpu(GIB(96), GIB(90), GIB(16));
    check_budget(gpu, "carve-out", "measured", GIB(6), GIB(6));
    // The host has more free than the whole carve-out.
    reports[0].total = GIB(16);
    mock_amdgpu(GIB(16), GIB(4), GIB(8));
    check_budget(gpu, "carve-out", "measured", GIB(12), GIB(12));
    // One of two devices on the GPU.
    reports[0].total = GIB(48);
    mock_amdgpu(GIB(96), GIB(20), MIB(0));
    check_budget(gpu, "carve-out", "measured", GIB(38), GIB(38));
}

FERRY_TEST(impossible_figures_are_corrected) {
    const size_t wrapped = (size_t)0 - GIB(1);
    const struct {
        size_t reported_free, reported_total, available, total;
    } rows[] = {
        {GIB(10), GIB(8), GIB(8), GIB(8)},
        {wrapped, GIB(8), 0, GIB(8)},
        {GIB(5), 0, GIB(5), GIB(5)},
        {GIB(5), wrapped, GIB(5), GIB(5)},
    };
    mock_ram(GIB(60), GIB(64));
    ggml_backend_dev_t devices[] = {REPORTING("Vulkan", GPU, 0, 0), REPORTING(NULL, IGPU, 0, 0)};
    for (int d = 0; d < COUNT(devices); d++) {
        for (int i = 0; i < COUNT(rows); i++) {
            now_trying("device %d, row %d", d, i);
            reports[d].available = rows[i].reported_free, reports[d].total = rows[i].reported_total;
            check_budget(devices[d], d ? "shared" : "dedicated", "estimated", rows[i].available, rows[i].available);
            CHECK_EQ(budget_of(devices[d]).total, rows[i].total);
            CHECK_EQ(shortfall_of(devices[d], rows[i].available, devices[d], 1).bytes, 1);
        }
        reports[d].available = reports[d].total = SIZE_MAX;
        check_budget(devices[d], "unknown", "unknown", 0, 0);
    }
}

FERRY_TEST(a_card_with_forced_unified_memory_offers_ram) {
    setenv("GGML_CUDA_ENABLE_UNIFIED_MEMORY", "1", 1);
    check_budget(REPORTING("CUDA", GPU, GIB(60), GIB(24)), "dedicated", "measured", GIB(60), GIB(60));
    check_budget(REPORTING("Vulkan", GPU, GIB(60), GIB(24)), "dedicated", "estimated", GIB(24), GIB(24));
}

LINUX_TEST(a_carve_out_is_not_capped_by_available_ram) {
    mock_ram(MIB(18227), GIB(31));
    mock_amdgpu(GIB(96), 0, GIB(16));
    ggml_backend_dev_t gpu = REPORTING("ROCm", IGPU, GIB(96), GIB(96));
    check_budget(gpu, "carve-out", "measured", GIB(96), GIB(96));
    CHECK_EQ(shortfall_of(gpu, GIB(96), NULL, GIB(17)).bytes, 0);
    // Vulkan adds the window on RAM.
    mock_ram(GIB(6), GIB(32));
    check_budget(REPORTING("Vulkan", IGPU, GIB(111), GIB(112)), "carve-out", "measured", GIB(102), GIB(98));
}

FERRY_TEST(the_page_cache_counts_as_free) {
    setenv("FERRY_HOST_RESERVE", "0", 1);
    mock_ram(MIB(118579), GIB(120));
    check_budget(REPORTING(NULL, IGPU, MIB(2970), GIB(120)), "shared", "measured", MIB(118579), MIB(118579));
}

FERRY_TEST(the_driver_decides_whether_a_gpu_is_integrated) {
    mock_ram(GIB(8), GIB(16));
    ggml_backend_dev_t gpu = REPORTING("CUDA", GPU, GIB(15), GIB(16));
    mock_cuda_attach(rig.devices[0]);
    check_budget(gpu, "dedicated", "measured", GIB(15), GIB(15));
    mock_sharing.integrated = true;
    check_budget(gpu, "shared", "measured", GIB(8), GIB(6));
}

FERRY_TEST(a_remote_gpu_shares_nothing_with_this_host) {
    mock_ram(GIB(1), GIB(2));
    check_budget(REPORTING("RPC[server]", IGPU, GIB(15), GIB(16)), "dedicated", "measured", GIB(15), GIB(15));
}

FERRY_TEST(a_silent_gpu_is_unknown_and_still_allocates) {
    ggml_backend_dev_t gpu = REPORTING(NULL, GPU, 0, 0);
    check_budget(gpu, "unknown", "unknown", 0, 0);
    CHECK_EQ(budget_of(gpu).total, 0);
    CHECK(logged(GGML_LOG_LEVEL_WARN, "DEV0 does not report its memory"));
    forget_messages();
    struct ferry_shortfall shortfall = shortfall_of(NULL, 1, gpu, 5);
    CHECK(shortfall.device == gpu && shortfall.pool == FERRY_POOL_UNKNOWN && shortfall.bytes == 5);
    owned_buffer(allocate(gpu, 64));
    CHECK(!logged(GGML_LOG_LEVEL_WARN, "does not report"));
}

FERRY_TEST(an_accelerator_and_an_npu_draw_on_the_host) {
    mock_ram(GIB(10), GIB(16));
    ggml_backend_dev_t blas = REPORTING("BLAS", ACCEL, 0, 0), npu = REPORTING("HTP", GPU, 0, 0);
    check_budget(rig.cpu->device, "shared", "measured", GIB(10), GIB(10));
    check_budget(blas, "shared", "measured", GIB(10), GIB(10));
    check_budget(npu, "shared", "measured", GIB(10), GIB(8));
    CHECK_EQ(shortfall_of(blas, GIB(6), npu, GIB(5)).bytes, GIB(1));
}

FERRY_TEST(a_device_that_knows_only_its_total_is_estimated) {
    ggml_backend_dev_t devices[] = {REPORTING("OpenCL", GPU, GIB(7), GIB(8)), REPORTING("Vulkan", GPU, GIB(8), GIB(8))};
    for (int i = 0; i < COUNT(devices); i++) {
        ggml_backend_buffer_t buffer = allocate(devices[i], 4096);
        check_budget(devices[i], "dedicated", "estimated", GIB(7) - 4096, GIB(7) - 4096);
        ggml_backend_buffer_free(buffer);
        check_budget(devices[i], "dedicated", "estimated", GIB(7), GIB(7));
    }
    check_budget(REPORTING("Vulkan", GPU, GIB(5), GIB(8)), "dedicated", "measured", GIB(5), GIB(5));
}

LINUX_TEST(the_host_is_within_its_cgroup) {
    mock_ram(GIB(10), GIB(16));
    mock_file("/proc/self/cgroup", "0::/\n");
    mock_file("/sys/fs/cgroup/memory.max", "4294967296\n");
    mock_file("/sys/fs/cgroup/memory.high", "max\n");
    mock_file("/sys/fs/cgroup/memory.current", "1073741824\n");
    mock_file("/sys/fs/cgroup/memory.stat", "");
    CHECK(budget_of(NULL).free == GIB(3) && budget_of(NULL).total == GIB(4));

    // A GPU's pages are not charged to the group, but come out of the same machine.
    ggml_backend_dev_t gpu = REPORTING("ROCm", IGPU, GIB(12), GIB(12));
    check_budget(gpu, "shared", "measured", GIB(10), GIB(8));
    CHECK_EQ(shortfall_of(gpu, GIB(7), NULL, GIB(3)).bytes, 0);
    CHECK_EQ(shortfall_of(gpu, GIB(9), NULL, GIB(3)).bytes, GIB(2));
    CHECK_EQ(shortfall_of(gpu, GIB(1), NULL, GIB(4)).bytes, GIB(1));
}

LINUX_TEST(the_pages_that_a_gpus_driver_keeps_count_as_free) {
    mock_ram(0, 0);
    mock_file("/proc/meminfo", "MemTotal: 16384 kB\nMemAvailable: 4096 kB\nGPUActive: 1024 kB\nGPUReclaim: 8192 kB\n");
    CHECK_EQ(budget_of(NULL).free, MIB(12));
    CHECK_EQ(budget_of(REPORTING(NULL, IGPU, MIB(4), MIB(16))).free, MIB(12));
    mock_file("/proc/meminfo", "MemTotal: 16384 kB\nMemAvailable: 4096 kB\nGPUReclaim: 20000 kB\n");
    CHECK_EQ(budget_of(NULL).free, MIB(4));
}

// What llama.cpp's --fit does: it measures a model, and then asks what is free.
static size_t free_after_measuring(ggml_backend_dev_t device, size_t bytes) {
    tensor *t = vector((int64_t)(bytes / sizeof(float)));
    CHECK_EQ(ggml_backend_buft_get_alloc_size_n(ggml_backend_dev_buffer_type(device), &t, 1), bytes);
    size_t available, total;
    ggml_backend_dev_memory(device, &available, &total);
    CHECK(available <= total);
    return available;
}

FERRY_TEST(an_engine_that_fits_a_model_gets_no_less_than_the_backends_figure) {
    setenv("FERRY_MEMORY_LIMIT", "DEV2=6G", 1);
    mock_ram(GIB(8), GIB(16));
    ggml_backend_dev_t gpu = REPORTING(NULL, IGPU, GIB(20), GIB(20));
    CHECK_EQ(free_after_measuring(gpu, GIB(7)), GIB(20));
    check_budget(gpu, "shared", "measured", GIB(8), GIB(6));
    CHECK_EQ(free_after_measuring(gpu, GIB(21)), GIB(20));
    CHECK(!logged(GGML_LOG_LEVEL_WARN, "."));
    CHECK_EQ(free_after_measuring(gpu, GIB(9)), GIB(20));
    CHECK(logged(GGML_LOG_LEVEL_WARN, "cannot fit the RAM that DEV0 shares"));
    CHECK_EQ(free_after_measuring(REPORTING("Vulkan", GPU, GIB(8), GIB(8)), GIB(1)), GIB(8));
    CHECK_EQ(free_after_measuring(REPORTING("Vulkan", GPU, GIB(10), GIB(8)), GIB(1)), GIB(6));
}

FERRY_TEST(buffers_that_outgrow_shared_ram_get_one_warning) {
    mock_ram(MIB(3), MIB(4));
    ggml_backend_dev_t gpu = REPORTING(NULL, IGPU, MIB(4), MIB(4)), card = REPORTING("CARD", GPU, GIB(1), GIB(1));
    size_t available, total;
    ggml_backend_dev_memory(gpu, &available, &total);
    owned_buffer(allocate(card, MIB(8)));
    owned_buffer(allocate(gpu, MIB(2)));
    CHECK(!logged(GGML_LOG_LEVEL_WARN, "."));
    owned_buffer(allocate(rig.cpu->device, MIB(2)));
    CHECK(logged(GGML_LOG_LEVEL_WARN, "cannot fit the RAM .* 1.00 MiB are lacking"));
    forget_messages();
    owned_buffer(allocate(gpu, MIB(1)));
    CHECK(!logged(GGML_LOG_LEVEL_WARN, "."));
}

FERRY_TEST(without_meminfo_reports_are_the_backends) {
    mock_unknown_ram();
    check_budget(REPORTING(NULL, IGPU, GIB(3), GIB(16)), "shared", "estimated", GIB(3), GIB(3));
    check_budget(rig.cpu->device, "shared", "estimated", MOCK_MEMORY, MOCK_MEMORY);
}

FERRY_TEST(a_limit_holds_in_reports_and_allocations) {
    setenv("FERRY_MEMORY_LIMIT", "dev0=1MiB,DEV1=50%,CPU=2M", 1);
    ggml_backend_dev_t first = DEVICE()->device, second = DEVICE()->device, third = DEVICE()->device;
    check_budget(second, "dedicated", "measured", MOCK_MEMORY / 2, MOCK_MEMORY / 2);
    CHECK_EQ(budget_of(third).limit, SIZE_MAX);

    ggml_backend_buffer_t most = allocate(first, MIB(1) - 64);
    check_budget(first, "dedicated", "measured", 64, 64);
    CHECK(budget_of(first).limit == MIB(1) && budget_of(first).allocated == MIB(1) - 64);
    struct ferry_shortfall shortfall = shortfall_of(first, 40, first, 40);
    CHECK(shortfall.device == first && shortfall.pool == FERRY_POOL_DEDICATED && shortfall.bytes == 16);
    CHECK(!allocate(first, 65));
    CHECK(logged(GGML_LOG_LEVEL_ERROR, "cannot allocate .* of DEV0: FERRY_MEMORY_LIMIT allows 1.00 MiB"));
    owned_buffer(allocate(first, 64));
    ggml_backend_buffer_free(most);
    owned_buffer(allocate(first, MIB(1) - 64));

    owned_buffer(ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), MIB(2)));
    CHECK(!ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), 1));
}

FERRY_TEST(a_replaced_or_failed_buffer_does_not_count) {
    ggml_backend_t device = DEVICE();
    new_sched();
    for (int n = 64; n <= 1024; n *= 4) {
        next_graph();
        allocated(doubling(device, n));
        CHECK_EQ(budget_of(device->device).allocated, ggml_backend_sched_get_buffer_size(rig.sched, device));
    }
    size_t before = budget_of(device->device).allocated;
    mock.fail_allocation = mock.calls[MOCK_ALLOC_BUFFER] + 1;
    CHECK(!allocate(device->device, 64));
    CHECK_EQ(budget_of(device->device).allocated, before);
}

// What CUDA's and Vulkan's pinned types do when they get no pinned memory.
static ggml_backend_buffer_t fall_back(ggml_backend_buffer_type_t type UNUSED, size_t size) {
    return ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), size);
}

static ggml_backend_buffer_type_t without_pinned_memory(ggml_backend_t backend) {
    ggml_backend_buffer_type_t type = ggml_backend_dev_host_buffer_type(backend->device);
    type->iface.alloc_buffer = fall_back;
    return type;
}

FERRY_TEST(a_pinned_buffer_that_falls_back_counts_once) {
    setenv("FERRY_MEMORY_LIMIT", "CPU=3M", 1);
    ggml_backend_buffer_type_t type = without_pinned_memory(DEVICE(.pinned = true));
    ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(type, MIB(2));
    CHECK(buffer);
    CHECK_EQ(budget_of(NULL).allocated, MIB(2));
    CHECK(!ggml_backend_buft_alloc_buffer(type, MIB(2)));
    ggml_backend_buffer_free(buffer);
    CHECK_EQ(budget_of(NULL).allocated, 0);
}

FERRY_TEST(a_vulkan_ring_that_got_no_pinned_memory_does_not_count) {
    ggml_backend_t device = DEVICE(.registry = "Vulkan", .pinned = true, .sets_async = true);
    without_pinned_memory(device);
    const float value = 1;
    ggml_backend_tensor_set_async(device, stored(device, WIDTH, 0), &value, 0, sizeof value);
    ggml_backend_synchronize(device);
    CHECK(logged(GGML_LOG_LEVEL_INFO, "no pinned memory"));
    CHECK_EQ(budget_of(NULL).allocated, 0);
}

static size_t own_list_size(ggml_backend_buffer_type_t type UNUSED, tensor **tensors UNUSED, int n) { return MIB(n); }

static ggml_backend_buffer_t own_list(ggml_backend_buffer_type_t type, tensor **tensors, int n) {
    return type->iface.alloc_buffer(type, own_list_size(type, tensors, n));
}

FERRY_TEST(a_limit_covers_a_backend_that_allocates_lists_itself) {
    setenv("FERRY_MEMORY_LIMIT", "1.5M", 1);
    ggml_backend_buffer_type_t type = memory_of(DEVICE());
    type->iface.alloc_buffer_n = own_list, type->iface.get_alloc_size_n = own_list_size;
    tensor *t = vector(WIDTH);
    owned_buffer(ggml_backend_buft_alloc_buffer_n(type, &t, 1));
    CHECK(!ggml_backend_buft_alloc_buffer_n(type, &t, 1));
}

FERRY_TEST(a_caller_of_another_version_gets_its_own_size) {
    ggml_backend_dev_t device = DEVICE()->device;
    struct {
        struct ferry_budget known;
        size_t later;
    } budget;
    memset(&budget, 0xff, sizeof budget);
    CHECK(ferry_budget_get(device, &budget.known, offsetof(struct ferry_budget, total)));
    CHECK(budget.known.free == MOCK_MEMORY && budget.known.total == SIZE_MAX);
    CHECK(ferry_budget_get(device, &budget.known, sizeof budget));
    CHECK(budget.known.total == MOCK_MEMORY && budget.later == 0);
    CHECK_TEXT(ferry_budget_pool_name((enum ferry_pool)77), "unknown");
}
