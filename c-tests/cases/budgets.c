// Budgets and limits, from the backend's report and the kernel's files to the public calls.
#include "driver.h"
#include "rig.h"
#include "sharing.h"
#include "system.h"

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

FERRY_TEST(a_carve_out_is_not_capped_by_available_ram) {
    mock_ram(MIB(18227), GIB(31));
    mock_file("/sys/bus/pci/devices/0000:c6:00.0/mem_info_vram_total", "103079215104\n");
    mock_file("/sys/bus/pci/devices/0000:c6:00.0/mem_info_vram_used", "0\n");
    mock_file("/sys/bus/pci/devices/0000:c6:00.0/mem_info_gtt_total", "17179869184\n");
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

FERRY_TEST(the_host_is_within_its_cgroup) {
    mock_ram(GIB(10), GIB(16));
    mock_file("/proc/self/cgroup", "0::/\n");
    mock_file("/sys/fs/cgroup/memory.max", "4294967296\n");
    mock_file("/sys/fs/cgroup/memory.high", "max\n");
    mock_file("/sys/fs/cgroup/memory.current", "1073741824\n");
    mock_file("/sys/fs/cgroup/memory.stat", "");
    CHECK(budget_of(NULL).free == GIB(3) && budget_of(NULL).total == GIB(4));
}

FERRY_TEST(without_meminfo_reports_are_the_backends) {
    mock_file("/proc/meminfo", NULL);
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
