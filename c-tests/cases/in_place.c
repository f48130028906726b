// Whether a device reads host memory in place, or a copy of it.
#include "rig.h"

#include <stdlib.h>

// Streams y = 2x, and returns whether the kernel read host memory.
static bool read_in_place(ggml_backend_t device) {
    stream(allocated(doubling(device, WIDTH)));
    return mock_stats(device)->host_operands > 0;
}

static const struct {
    struct mock_options options;
    bool when_auto, when_on;
} devices[] = {
    {{.reads_host = true}, true, true},
    {{.reads_pinned = true}, true, true},
    {{.registry = "CUDA", .pinned = true, .sets_async = true}, false, true},
    {{.registry = "ROCm", .pinned = true, .sets_async = true}, false, true},
    {{.registry = "CUDA", .sets_async = true}, false, false},
    {{.registry = "Vulkan", .pinned = true, .sets_async = true}, false, false},
};

static void check_mode(enum ferry_in_place mode, const char *variable) {
    for (int i = 0; i < COUNT(devices); i++) {
        now_trying("device %d, mode %d, FERRY_IN_PLACE='%s'", i, mode, variable ? variable : "");
        if (variable) setenv("FERRY_IN_PLACE", variable, 1);
        ggml_backend_t device = add_device(devices[i].options);
        new_sched();
        if (!variable) CHECK(ferry_sched_set_in_place(rig.sched, mode));
        CHECK_EQ(read_in_place(device),
                 mode == FERRY_IN_PLACE_ON ? devices[i].when_on : mode == FERRY_IN_PLACE_AUTO && devices[i].when_auto);
        CHECK(!logged(GGML_LOG_LEVEL_WARN, "FERRY_IN_PLACE"));
        rig_reopen();
    }
}

FERRY_TEST(setter_overrides_the_variable) {
    setenv("FERRY_IN_PLACE", "on", 1);
    check_mode(FERRY_IN_PLACE_AUTO, NULL);
    check_mode(FERRY_IN_PLACE_OFF, NULL);
    setenv("FERRY_IN_PLACE", "off", 1);
    check_mode(FERRY_IN_PLACE_ON, NULL);
}

FERRY_TEST(variable_as_people_type_it) {
    const char *automatic[] = {"auto", "AUTO", ""}, *yes[] = {"on", "TRUE", " 1 "}, *no[] = {"off", "False", "0"};
    for (int i = 0; i < 3; i++) {
        check_mode(FERRY_IN_PLACE_AUTO, automatic[i]);
        check_mode(FERRY_IN_PLACE_ON, yes[i]);
        check_mode(FERRY_IN_PLACE_OFF, no[i]);
    }
}

FERRY_TEST(unknown_mode_is_refused) {
    ggml_backend_t device = DEVICE(.reads_host = true);
    CHECK(!ferry_sched_set_in_place(new_sched(), (enum ferry_in_place)3));
    CHECK(read_in_place(device));
}

FERRY_TEST(mode_may_change_between_graphs_of_one_shape) {
    ggml_backend_t device = DISCRETE(.registry = "CUDA", .replays = true);
    new_sched();
    for (int i = 0; i < 4; i++) {
        next_graph();
        mock_stats(device)->host_operands = 0;
        CHECK(ferry_sched_set_in_place(rig.sched, i % 2 ? FERRY_IN_PLACE_ON : FERRY_IN_PLACE_OFF));
        CHECK_EQ(read_in_place(device), i % 2);
    }
}

// A pinned weight lacks the row padding that CUDA's kernels need.
FERRY_TEST(only_the_schedulers_own_buffers_are_opened_to_cuda) {
    ggml_backend_t device = DISCRETE(.registry = "CUDA", .offloads = true);
    tensor *w = as_weight(stored_3d(ggml_backend_dev_host_buffer_type(ggml_backend_get_device(device)), WIDTH, 1, 1));
    fill(w, 3);
    CHECK(ferry_sched_set_in_place(new_sched(), FERRY_IN_PLACE_ON));
    tensor *x = input("x", WIDTH);
    stream(allocated(job_of(x, ggml_mul(rig.ctx, w, x), 3)));
    CHECK(mock_stats(device)->last_source != w->data);
    CHECK_EQ(mock_stats(device)->host_operands, ROUNDS);
}

RACE(cuda_reads_pinned_inputs, NULL) {
    setenv("FERRY_IN_PLACE", "on", 1);
    ggml_backend_t device = DISCRETE(.registry = "CUDA", .replays = true);
    new_sched();
    CHECK(read_in_place(device));
}
