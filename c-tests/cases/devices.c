// Registries, devices, backends and events.
#include "rig.h"

TEST(registry_lists_its_devices) {
    ggml_backend_dev_t first = ggml_backend_get_device(DEVICE()), second = ggml_backend_get_device(DEVICE());
    ggml_backend_reg_t registry = ggml_backend_dev_backend_reg(first);
    CHECK_TEXT(ggml_backend_reg_name(registry), "MOCK");
    CHECK_EQ(ggml_backend_reg_dev_count(registry), 2);
    CHECK(ggml_backend_reg_dev_get(registry, 1) == second);
    CHECK(ggml_backend_reg_get_proc_address(registry, "mock") == &mock);
    registry->iface.get_proc_address = NULL;
    CHECK(!ggml_backend_reg_get_proc_address(registry, "mock"));
}

TEST(device_describes_itself) {
    ggml_backend_dev_t device = ggml_backend_get_device(DISCRETE());
    stored(rig.devices[0], WIDTH, 0);
    CHECK_TEXT(ggml_backend_dev_name(device), "DEV0");
    CHECK_TEXT(ggml_backend_dev_description(device), "mock device");
    CHECK_EQ(ggml_backend_dev_type(device), GGML_BACKEND_DEVICE_TYPE_GPU);
    size_t available, total;
    ggml_backend_dev_memory(device, &available, &total);
    CHECK(total == MOCK_MEMORY && available == total - WIDTH * sizeof(float));

    struct ggml_backend_dev_props props = {.device_id = "stale", .caps.mmap_support = true};
    ggml_backend_dev_get_props(device, &props);
    CHECK(props.caps.async && props.caps.events && props.memory_free == available);
    CHECK(!props.device_id && !props.caps.mmap_support);
}

TEST(device_offers_its_buffer_types) {
    ggml_backend_dev_t device = ggml_backend_get_device(DISCRETE(.reads_host = true));
    CHECK_TEXT(ggml_backend_buft_name(ggml_backend_dev_buffer_type(device)), "DEV0");
    CHECK_TEXT(ggml_backend_buft_name(ggml_backend_dev_host_buffer_type(device)), "DEV0_Host");
    CHECK(!ggml_backend_dev_host_buffer_type(ggml_backend_get_device(DEVICE())));
    static _Alignas(64) char bytes[64];
    ggml_backend_buffer_t wrapped =
        owned_buffer(ggml_backend_dev_buffer_from_host_ptr(device, bytes, sizeof bytes, 16));
    CHECK(ggml_backend_buffer_get_base(wrapped) == bytes && ggml_backend_buffer_get_size(wrapped) == sizeof bytes);
}

TEST(backend_and_device_agree_on_what_they_take) {
    tensor *scale = times(2, vector(WIDTH));
    for (int willing = 0; willing <= 1; willing++) {
        ggml_backend_t backend =
            DEVICE(.reads_host = willing, .offloads = willing, .refuses = willing ? GGML_OP_NONE : GGML_OP_SCALE);
        ggml_backend_dev_t device = ggml_backend_get_device(backend);
        CHECK_EQ(ggml_backend_supports_op(backend, scale), willing);
        CHECK_EQ(ggml_backend_dev_supports_op(device, scale), willing);
        CHECK_EQ(ggml_backend_offload_op(backend, scale), willing);
        CHECK_EQ(ggml_backend_dev_offload_op(device, scale), willing);
        CHECK_EQ(ggml_backend_supports_buft(backend, ggml_backend_cpu_buffer_type()), willing);
        CHECK_EQ(ggml_backend_dev_supports_buft(device, ggml_backend_cpu_buffer_type()), willing);
    }
}

TEST(device_starts_another_backend) {
    ggml_backend_t first = DEVICE(), second = ggml_backend_dev_init(ggml_backend_get_device(first), NULL);
    CHECK(second != first && ggml_backend_get_device(second) == ggml_backend_get_device(first));
    CHECK_TEXT(ggml_backend_name(second), "DEV0");
    CHECK_TEXT((const char *)*ggml_backend_guid(second), "ferry mock");
    ggml_backend_free(second);
    CHECK_EQ(mock.live_backends, 2);
}

TEST(null_is_accepted_where_ggml_accepts_it) {
    ggml_backend_free(NULL);
    ggml_backend_buffer_free(NULL);
    ggml_backend_event_free(NULL);
    ggml_backend_sched_free(NULL);
    ggml_gallocr_free(NULL);
    CHECK_TEXT(ggml_backend_name(NULL), "NULL");
    CHECK(!ggml_backend_guid(NULL) && !ggml_backend_event_new(NULL));
}

// total += 1, on the device.
static graph *increment(ggml_backend_t device, tensor **total) {
    *total = stored(device, WIDTH, 0);
    tensor *sum = ggml_add_inplace(rig.ctx, *total, stored(device, WIDTH, 1));
    CHECK_EQ(ggml_backend_view_init(sum), GGML_STATUS_SUCCESS);
    return GRAPH(sum);
}

TEST(only_the_blocking_compute_waits) {
    tensor *total;
    ggml_backend_t device = DEVICE();
    graph *g = increment(device, &total);
    CHECK_EQ(ggml_backend_graph_compute_async(device, g), GGML_STATUS_SUCCESS);
    CHECK_ALL(total, 0);
    CHECK_EQ(ggml_backend_graph_compute(device, g), GGML_STATUS_SUCCESS);
    CHECK_ALL(total, 2);
    mock.compute_status = GGML_STATUS_ABORTED;
    CHECK_EQ(ggml_backend_graph_compute(device, g), GGML_STATUS_ABORTED);
}

TEST(graph_plan_is_created_run_and_freed) {
    tensor *total;
    ggml_backend_graph_plan_t plan = ggml_backend_graph_plan_create(rig.cpu, increment(rig.cpu, &total));
    for (int i = 0; i < 3; i++) CHECK_EQ(ggml_backend_graph_plan_compute(rig.cpu, plan), GGML_STATUS_SUCCESS);
    CHECK_ALL(total, 3);
    ggml_backend_graph_plan_free(rig.cpu, plan);
    CHECK_EQ(mock.live_plans, 0);
}

TEST(event_marks_a_point_in_a_queue) {
    tensor *total;
    ggml_backend_t device = DEVICE(), follower = DEVICE();
    graph *g = increment(device, &total);
    ggml_backend_event_t events[2];
    for (int i = 0; i < COUNT(events); i++) {
        events[i] = ggml_backend_event_new(ggml_backend_get_device(device));
        ggml_backend_graph_compute_async(device, g);
        ggml_backend_event_record(events[i], device);
    }
    ggml_backend_graph_compute_async(device, g);

    ggml_backend_event_synchronize(events[0]);
    ggml_backend_event_wait(follower, events[1]);
    CHECK_ALL(total, 1);
    ggml_backend_synchronize(follower);
    CHECK_ALL(total, 2);
    for (int i = 0; i < COUNT(events); i++) ggml_backend_event_free(events[i]);
    CHECK(!ggml_backend_event_new(ggml_backend_get_device(DEVICE(.no_events = true))));
}
