// A C++ exception from a backend or a callback reaches the caller and leaves Ferry usable.
#include "workload.h"

#include <initializer_list>

namespace {

struct Injected {};

// Throws on the nth pass after it has been armed.
long countdown;
void tick() {
    if (--countdown == 0) throw Injected{};
}

mock_call armed_call;
void tick_on(mock_call call) {
    if (call == armed_call) tick();
}

// Whether `body` reached its nth tick. An exception that is swallowed on the way fails the case.
template <typename Body> bool throws_at(long nth, Body body) {
    countdown = nth;
    bool caught = false;
    try {
        body();
    } catch (const Injected &) {
        caught = true;
    }
    CHECK_EQ(caught, countdown <= 0);
    countdown = 0;
    return caught;
}

bool eval(tensor *, bool, void *) { return tick(), true; }
bool copy(ggml_backend_t, const tensor *, tensor *, graph *, void *) { return tick(), false; }
void grow(ggml_backend_sched_t, graph *, bool, bool, void *) { tick(); }
bool compare(int, tensor *, tensor *, void *) { return tick(), true; }

// The graph in use, unless the exception came while it was being allocated.
job current;

void life_of_a_scheduler(void (*configure)()) {
    current = {};
    new_sched();
    configure();
    CHECK(ggml_backend_sched_reserve(rig.sched, workload_job(WIDTH).g));
    for (int n : {WIDTH * 1, WIDTH * 4}) {
        current = {};
        current = allocated(workload_job(n));
        for (int x = 1; x <= 3; x++) submit(current, float(n + x));
    }
    check_submitted();
}

enum class Then { Free, ComputeAgain, Rebuild };

// Results submitted before the exception are still checked afterwards.
void carry_on(Then then) {
    if (then == Then::Free) {
        ggml_backend_sched_free(rig.sched);
        rig.sched = nullptr;
        return;
    }
    if (!rig.sched) new_sched();
    stream(then == Then::ComputeAgain && current.g ? current : allocated(workload_job(2 * WIDTH)));
}

// Tries each of the first occurrences, then ever sparser ones.
void interrupt_a_scheduler(const char *what, void (*configure)()) {
    for (long nth = 1;; nth += 1 + nth / 8) {
        for (Then then : {Then::Free, Then::ComputeAgain, Then::Rebuild}) {
            now_trying("%s number %ld, then step %d", what, nth, int(then));
            workload_setup();
            mock.on_call = tick_on;
            bool thrown = throws_at(nth, [&] { life_of_a_scheduler(configure); });
            carry_on(then);
            rig_reopen();
            CHECK(thrown || nth > 1);
            if (!thrown) return;
        }
    }
}

// A graph of three tensors, and a device that needs a buffer for each.
graph *small_graph() {
    mock_options options = {};
    options.max_buffer = WIDTH * sizeof(float);
    add_device(options);
    tensor *x = output(input("x", WIDTH)), *results[] = {times(2, x), times(3, x), nullptr};
    return graph_of_list(results);
}

// Closing the rig finds any buffer that `body` drops on its way out.
template <typename Body> void interrupt_without_a_scheduler(std::initializer_list<mock_call> calls, Body body) {
    for (mock_call call : calls) {
        long nth = 0;
        for (bool thrown = true; thrown; rig_reopen()) {
            now_trying("call %d number %ld", call, ++nth);
            graph *g = small_graph();
            armed_call = call;
            mock.on_call = tick_on;
            thrown = throws_at(nth, [&] { body(g); });
        }
        CHECK(nth > 1);
    }
}

}  // namespace

#define THROWN_BY(name, call)                                                                                          \
    FERRY_TEST(name) {                                                                                                 \
        armed_call = call;                                                                                             \
        interrupt_a_scheduler(#call, [] {});                                                                           \
    }

THROWN_BY(alloc_buffer, MOCK_ALLOC_BUFFER)
THROWN_BY(get_alloc_size, MOCK_ALLOC_SIZE)
THROWN_BY(init_tensor, MOCK_INIT_TENSOR)
THROWN_BY(buffer_reset, MOCK_RESET_BUFFER)
THROWN_BY(set_tensor, MOCK_SET)
THROWN_BY(set_tensor_async, MOCK_SET_ASYNC)
THROWN_BY(get_tensor, MOCK_GET)
THROWN_BY(get_tensor_async, MOCK_GET_ASYNC)
THROWN_BY(cpy_tensor_async, MOCK_COPY_ASYNC)
THROWN_BY(synchronize, MOCK_SYNCHRONIZE)
THROWN_BY(graph_compute, MOCK_COMPUTE)
THROWN_BY(graph_optimize, MOCK_OPTIMIZE)
THROWN_BY(event_new, MOCK_EVENT_NEW)
THROWN_BY(event_record, MOCK_EVENT_RECORD)
THROWN_BY(event_wait, MOCK_EVENT_WAIT)
THROWN_BY(event_synchronize, MOCK_EVENT_SYNCHRONIZE)
THROWN_BY(supports_op, MOCK_SUPPORTS_OP)
THROWN_BY(supports_buft, MOCK_SUPPORTS_BUFT)
THROWN_BY(offload_op, MOCK_OFFLOAD_OP)

#define THROWN_BY_CALLBACK(name, callback)                                                                             \
    FERRY_TEST(name) {                                                                                                 \
        armed_call = MOCK_N_CALLS;                                                                                     \
        interrupt_a_scheduler(#name, [] { ggml_backend_sched_set_##name(rig.sched, callback, nullptr); });             \
    }

THROWN_BY_CALLBACK(eval_callback, eval)
THROWN_BY_CALLBACK(copy_callback, copy)
THROWN_BY_CALLBACK(realloc_callback, grow)

FERRY_TEST(while_allocating_a_context) {
    interrupt_without_a_scheduler({MOCK_ALLOC_BUFFER, MOCK_ALLOC_SIZE, MOCK_INIT_TENSOR}, [](graph *) {
        owned_buffer(ggml_backend_alloc_ctx_tensors(rig.ctx, rig.devices[0]));
    });
}

FERRY_TEST(inside_the_graph_allocator) {
    interrupt_without_a_scheduler(
        {MOCK_ALLOC_BUFFER, MOCK_ALLOC_SIZE, MOCK_INIT_TENSOR, MOCK_RESET_BUFFER}, [](graph *g) {
            CHECK(ggml_gallocr_alloc_graph(owned_gallocr(ggml_gallocr_new(memory_of(rig.devices[0]))), g));
        });
}

FERRY_TEST(while_comparing_backends) {
    interrupt_without_a_scheduler({MOCK_ALLOC_BUFFER, MOCK_SET, MOCK_COMPUTE, MOCK_N_CALLS}, [](graph *g) {
        owned_buffer(ggml_backend_alloc_ctx_tensors(rig.ctx, rig.cpu));
        CHECK(ggml_backend_compare_graph_backend(rig.cpu, rig.devices[0], g, compare, nullptr, nullptr, 0));
    });
}

// An allocated graph in which the CPU reads a device's result, so that submit has to wait.
static job through_a_download() {
    mock_options options = {};
    options.pinned = options.sets_async = true;
    ggml_backend_t device = add_device(options);
    new_sched();
    tensor *x = input("x", WIDTH);
    return allocated(job_of(x, on(rig.cpu, times(3, on(device, times(2, x)))), 6));
}

// ggml-vulkan throws from every wait once its device is lost. A second exception during the unwinding of the first
// would end the process.
FERRY_TEST(every_wait_of_a_lost_device) {
    job download = through_a_download();
    fill(download.x, 1);
    mock.on_call = [](mock_call call) {
        if (call == MOCK_SYNCHRONIZE || call == MOCK_EVENT_SYNCHRONIZE) throw Injected{};
    };
    int caught = 0;
    for (int attempt = 0; attempt < 2; attempt++) {
        try {
            ggml_backend_sched_graph_compute_async(rig.sched, download.g);
        } catch (const Injected &) {
            caught++;
        }
    }
    CHECK_EQ(caught, 2);
    mock.on_call = nullptr;
    ggml_backend_sched_synchronize(rig.sched);
    stream(download);
}

// The download that the failed wait was for lands where the input lies.
FERRY_TEST(input_written_after_a_wait_threw) {
    job download = through_a_download();
    CHECK(download.y->src[0]->data == download.x->data);
    armed_call = MOCK_SYNCHRONIZE;
    mock.on_call = tick_on;
    CHECK(throws_at(1, [&] { submit(download, 7); }));
    stream(download);
}
