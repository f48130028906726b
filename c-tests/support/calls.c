#include "calls.h"

#include "trial.h"

#include <string.h>

enum { BYTES = WIDTH * sizeof(float), MAX_READS = 64, MAX_REPLACEMENTS = 8, TWIN_CONTEXT_BYTES = 1 << 18 };

// How far the scheduler has come with the current graph.
enum stage { NO_GRAPH, BUILT, ALLOCATED, COMPUTED };

static struct {
    const uint8_t *tape, *end;
    struct model model, twin;
    struct ggml_context *twin_context;
    ggml_gallocr_t gallocr;
    int replacements;

    uint64_t graph_seed;
    struct random_graph graph;
    enum stage stage;
    bool prepares;  // the graph has had prepare_inputs, and so needs it before every write
    int round;
    float outputs[N_OUTPUTS][WIDTH];  // the twin's, of the last compute

    struct {
        float actual[WIDTH], expected[WIDTH];
    } reads[MAX_READS];
    int n_reads;
} run;

// A number below `bound`; 0 once the tape has run out.
static int draw(int bound) { return run.tape < run.end ? *run.tape++ % bound : 0; }

static uint64_t draw_seed(void) {
    uint64_t high = (uint64_t)draw(256);
    return high << 8 | (uint64_t)draw(256);
}

// A tensor of the model, with its twin.
struct pair {
    tensor *real, *twin;
};

static struct pair draw_stored(void) {
    int i = draw(N_WEIGHTS + N_STATES);
    if (i < N_WEIGHTS) return (struct pair){run.model.weights[i], run.twin.weights[i]};
    return (struct pair){run.model.states[i - N_WEIGHTS], run.twin.states[i - N_WEIGHTS]};
}

static ggml_backend_t draw_backend(void) {
    int i = draw(rig.n_devices + 1);
    return i < rig.n_devices ? rig.devices[i] : rig.cpu;
}

static ggml_backend_t owner_of(const tensor *stored) {
    for (int i = 0; i < rig.n_devices; i++) {
        if (ggml_backend_buffer_get_type(stored->buffer) == memory_of(rig.devices[i])) return rig.devices[i];
    }
    return rig.cpu;
}

// A long run reaches NaN.
static void check_same(const float *actual, const float *expected, size_t bytes) {
    for (size_t i = 0; i < bytes / sizeof(float); i++) {
        bool both_nan = actual[i] != actual[i] && expected[i] != expected[i];
        if (!both_nan) CHECK_FLOATS(&actual[i], &expected[i], 1);
    }
}

static void check_tensor(const tensor *t, const float *expected) {
    float actual[WIDTH];
    ggml_backend_tensor_get(t, actual, 0, ggml_nbytes(t));
    check_same(actual, expected, ggml_nbytes(t));
}

// The twin

// Computes the current graph over the twin's tensors, and keeps the outputs.
static void compute_twin(void) {
    struct ggml_context *real_context = rig.ctx;
    ggml_reset(rig.ctx = run.twin_context);
    struct random_graph twin = random_graph(run.graph_seed, &run.twin, true);
    rig.ctx = real_context;

    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(run.twin_context, rig.cpu);
    write_inputs(&twin, run.round);
    CHECK_EQ(ggml_backend_graph_compute(rig.cpu, twin.g), GGML_STATUS_SUCCESS);
    for (int i = 0; i < N_OUTPUTS; i++) memcpy(run.outputs[i], twin.outputs[i]->data, ggml_nbytes(twin.outputs[i]));
    ggml_backend_buffer_free(buffer);
}

// After a graph that ended early, the states hold anything. The twin takes them as they are.
static void adopt_states(void) {
    for (int i = 0; i < N_STATES; i++) ggml_backend_tensor_copy(run.model.states[i], run.twin.states[i]);
}

// The scheduler

static void synchronize(void) {
    ggml_backend_sched_synchronize(rig.sched);
    for (int i = 0; i < run.n_reads; i++) check_same(run.reads[i].actual, run.reads[i].expected, BYTES);
    memset(run.reads, 0, sizeof run.reads);
    run.n_reads = 0;
}

static void reset(void) {
    next_graph();
    run.stage = NO_GRAPH;
    run.prepares = false;
}

// Half of the graphs are one of four, so that cached plans are met again.
static void build(void) {
    reset();
    run.graph_seed = draw(2) ? draw_seed() : (uint64_t)draw(4);
    run.graph = random_graph(run.graph_seed, &run.model, true);
    if (draw(4)) assign_some_nodes(run.graph.g, run.graph_seed + (uint64_t)draw(2));
    run.stage = BUILT;
}

static void reserve(void) {
    build();
    CHECK(ggml_backend_sched_reserve(rig.sched, run.graph.g));
}

static void measure(void) {
    size_t sizes[MAX_BACKENDS + 1];
    build();
    ggml_backend_sched_reserve_size(rig.sched, run.graph.g, sizes);
    reset();
}

static void split(void) {
    build();
    ggml_backend_sched_split_graph(rig.sched, run.graph.g);
    CHECK(ggml_backend_sched_get_n_splits(rig.sched) > 0);
    CHECK(ggml_backend_sched_get_tensor_backend(rig.sched, run.graph.outputs[0]));
    reset();
}

static void allocate(void) {
    if (run.stage != BUILT) build();
    CHECK(ggml_backend_sched_alloc_graph(rig.sched, run.graph.g));
    run.stage = ALLOCATED;
}

// The call may fail, or do without what it was refused. Either way the scheduler goes on.
static void run_out_of_memory(void) {
    build();
    mock.fail_allocation = mock.calls[MOCK_ALLOC_BUFFER] + 1 + draw(6);
    if (draw(2)) ggml_backend_sched_reserve(rig.sched, run.graph.g);
    else if (ggml_backend_sched_alloc_graph(rig.sched, run.graph.g)) run.stage = ALLOCATED;
    mock.fail_allocation = 0;
}

static void write_next_inputs(void) {
    if (run.stage < ALLOCATED) allocate();
    run.prepares |= draw(4) == 1;
    if (run.prepares) ggml_backend_sched_prepare_inputs(rig.sched);
    write_inputs(&run.graph, ++run.round);
}

static void submit_graph(void) {
    write_next_inputs();
    enum ggml_status status = draw(4) == 1 ? ggml_backend_sched_graph_compute(rig.sched, run.graph.g)
                                           : ggml_backend_sched_graph_compute_async(rig.sched, run.graph.g);
    CHECK_EQ(status, GGML_STATUS_SUCCESS);
    compute_twin();
    run.stage = COMPUTED;
}

static long failing_compute;

static void fail_compute(enum mock_call call) {
    if (call == MOCK_COMPUTE && mock.calls[call] >= failing_compute) mock.compute_status = GGML_STATUS_FAILED;
}

static void submit_and_fail(void) {
    write_next_inputs();
    failing_compute = mock.calls[MOCK_COMPUTE] + 1 + draw(8);
    mock.on_call = fail_compute;
    enum ggml_status status = ggml_backend_sched_graph_compute_async(rig.sched, run.graph.g);
    CHECK_EQ(status, mock.compute_status);
    mock.on_call = NULL;
    mock.compute_status = GGML_STATUS_SUCCESS;
    adopt_states();
    run.stage = ALLOCATED;
}

static void read_output(void) {
    if (run.stage != COMPUTED) submit_graph();
    int i = draw(N_OUTPUTS);
    check_tensor(run.graph.outputs[i], run.outputs[i]);
}

static void queue_read_of_output(void) {
    if (run.stage != COMPUTED) submit_graph();
    if (run.n_reads == MAX_READS) synchronize();
    int i = draw(N_OUTPUTS);
    tensor *y = run.graph.outputs[i];
    ggml_backend_t owner = ggml_backend_sched_get_tensor_backend(rig.sched, y);
    ggml_backend_tensor_get_async(owner, y, run.reads[run.n_reads].actual, 0, ggml_nbytes(y));
    memcpy(run.reads[run.n_reads++].expected, run.outputs[i], ggml_nbytes(y));
}

static void change_ring_depth(void) {
    static const int depths[] = {2, 3, 4, 5, -1};
    int i = draw(COUNT(depths));
    CHECK_EQ(ferry_sched_set_ring_depth(rig.sched, depths[i]), i < 3);
}

static void change_in_place(void) {
    int mode = draw(4);
    CHECK_EQ(ferry_sched_set_in_place(rig.sched, (enum ferry_in_place)mode), mode <= FERRY_IN_PLACE_OFF);
}

static bool observe(tensor *node, bool ask, void *user_data UNUSED) {
    float values[WIDTH];
    if (ask) return draw(3) == 1;
    ggml_backend_tensor_get(node, values, 0, ggml_nbytes(node));
    return true;
}

static bool upload(ggml_backend_t backend, const tensor *source, tensor *copy, graph *part UNUSED,
                   void *user_data UNUSED) {
    switch (draw(4)) {
    case 0: return false;
    case 1: ggml_backend_synchronize(backend); break;
    case 2: ggml_backend_tensor_set(copy, source->data, 0, ggml_nbytes(source)); return true;
    }
    ggml_backend_tensor_set_async(backend, copy, source->data, 0, ggml_nbytes(source));
    return true;
}

static void change_callbacks(void) {
    ggml_backend_sched_set_eval_callback(rig.sched, draw(2) ? observe : NULL, NULL);
    ggml_backend_sched_set_copy_callback(rig.sched, draw(2) ? upload : NULL, NULL);
}

static void start_scheduler(void) {
    rig.parallel = draw(2);
    rig.op_offload = draw(4) != 1;
    rig.graph_size = draw(2) ? 1 : 512;
    new_sched();
}

// The old one may have work in flight.
static void replace_scheduler(void) {
    ggml_backend_sched_free(rig.sched);
    rig.sched = NULL;
    reset();
    start_scheduler();
}

// The caller's own tensors, while graphs that use them may be in flight

static void read_stored(void) {
    struct pair t = draw_stored();
    check_tensor(t.real, t.twin->data);
}

static void write_stored(void) {
    struct pair t = draw_stored();
    float values[WIDTH];
    for (int i = 0, salt = draw(16); i < WIDTH; i++) values[i] = (float)(i - salt) / 4;
    size_t offset = (size_t)draw(WIDTH) * sizeof(float), size = (size_t)draw(5) * sizeof(float);
    size_t pitch = size + sizeof(float);
    if (offset + pitch + size > BYTES) offset = 0;
    int how = draw(4);
    for (tensor **side = (tensor *[]){t.real, t.twin, NULL}; *side; side++) {
        if (how == 0) ggml_backend_tensor_set(*side, values, offset, size);
        if (how == 1) ggml_backend_tensor_memset(*side, 0, offset, size);
        if (how == 2) ggml_backend_tensor_set_2d(*side, values, offset, size, 2, pitch, size);
        if (how == 3) ggml_backend_tensor_set_n(side, values, &offset, &size, (size_t[]){0}, 1);
    }
}

static void copy_stored(void) {
    struct pair from = draw_stored(), to = draw_stored();
    ggml_backend_tensor_copy(from.real, to.real);
    ggml_backend_tensor_copy(from.twin, to.twin);
}

// Nothing orders a caller's queued write after another device's reads, so the caller waits first.
static void queue_write_of_stored(void) {
    static const float values[WIDTH] = {1, -2, 3, -4, 0.5f};
    struct pair t = draw_stored();
    synchronize();
    ggml_backend_tensor_set_async(owner_of(t.real), t.real, values, 0, BYTES);
    ggml_backend_tensor_set(t.twin, values, 0, BYTES);
}

static void move_weight(void) {
    if (run.replacements++ >= MAX_REPLACEMENTS) return;
    int i = draw(N_WEIGHTS);
    tensor *moved = as_weight(stored_3d(memory_of(draw_backend()), 4, 4, 1));
    ggml_backend_tensor_copy(run.model.weights[i], moved);
    run.model.weights[i] = moved;
    reset();
}

static void wait_for_event(void) {
    ggml_backend_t backend = draw_backend();
    ggml_backend_event_t event = ggml_backend_event_new(ggml_backend_get_device(backend));
    if (!event) return;
    ggml_backend_event_record(event, backend);
    ggml_backend_event_synchronize(event);
    ggml_backend_event_free(event);
}

static void synchronize_backend(void) { ggml_backend_synchronize(draw_backend()); }

// Computes a graph without writes over the twin's tensors, through the graph allocator and then in private memory.
static void use_graph_allocator(void) {
    float results[2][N_OUTPUTS][WIDTH] = {0};
    uint64_t seed = (uint64_t)draw(256);
    for (int private = 0; private < 2; private++) {
        reset();
        struct random_graph built = random_graph(seed, &run.twin, false);
        ggml_backend_buffer_t buffer = private ? ggml_backend_alloc_ctx_tensors(rig.ctx, rig.cpu) : NULL;
        if (!private && draw(2)) CHECK(ggml_gallocr_reserve(run.gallocr, built.g));
        CHECK(buffer || ggml_gallocr_alloc_graph(run.gallocr, built.g));
        write_inputs(&built, run.round);
        CHECK_EQ(ggml_backend_graph_compute(rig.cpu, built.g), GGML_STATUS_SUCCESS);
        for (int i = 0; i < N_OUTPUTS; i++)
            ggml_backend_tensor_get(built.outputs[i], results[private][i], 0, ggml_nbytes(built.outputs[i]));
        ggml_backend_buffer_free(buffer);
    }
    for (int i = 0; i < N_OUTPUTS; i++) check_same(results[0][i], results[1][i], BYTES);
}

#define CALL(function) {#function, function}
static const struct {
    const char *name;
    void (*make)(void);
} CALLS[] = {
    CALL(submit_graph),      CALL(queue_read_of_output),
    CALL(read_output),       CALL(synchronize),
    CALL(reset),             CALL(build),
    CALL(reserve),           CALL(measure),
    CALL(split),             CALL(allocate),
    CALL(run_out_of_memory), CALL(submit_and_fail),
    CALL(change_ring_depth), CALL(change_in_place),
    CALL(change_callbacks),  CALL(replace_scheduler),
    CALL(read_stored),       CALL(write_stored),
    CALL(copy_stored),       CALL(queue_write_of_stored),
    CALL(move_weight),       CALL(wait_for_event),
    CALL(synchronize_backend), CALL(use_graph_allocator),
    // Races need submits that follow each other closely.
    CALL(submit_graph),      CALL(queue_read_of_output),
    CALL(submit_graph),      CALL(queue_read_of_output),
};

void run_calls(const uint8_t *bytes, size_t size) {
    memset(&run, 0, sizeof run);
    run.tape = bytes;
    run.end = bytes + size;
    uint64_t random = 0;
    run.twin = new_model(&random);
    run.twin_context = ggml_init((struct ggml_init_params){TWIN_CONTEXT_BYTES, NULL, /*no_alloc=*/true});
    run.gallocr = owned_gallocr(ggml_gallocr_new(memory_of(rig.cpu)));
    for (int n = draw(4); n > 0; n--) {
        random = draw_seed();
        add_device(random_options(&random, false));
    }
    random = draw_seed();
    run.model = new_model(&random);
    start_scheduler();

    while (run.tape < run.end) {
        int call = draw(COUNT(CALLS));
        now_trying("%s at byte %td", CALLS[call].name, run.tape - bytes - 1);
        CALLS[call].make();
    }
    now_trying("the final state");
    synchronize();
    for (int i = 0; i < N_STATES; i++) check_tensor(run.model.states[i], run.twin.states[i]->data);
    ggml_free(run.twin_context);
    rig_reopen();
}
