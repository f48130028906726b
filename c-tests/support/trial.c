#include "trial.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUBMITS = 6 };

struct results {
    float outputs[SUBMITS][N_OUTPUTS][WIDTH];
    float states[N_STATES][WIDTH];
};

static bool chance(uint64_t *random, int one_in) { return pick(random, one_in) == 0; }

struct mock_options random_options(uint64_t *random, bool blocking) {
    static const enum ggml_op refusals[] = {GGML_OP_ADD, GGML_OP_SCALE, GGML_OP_CPY, GGML_OP_MUL, GGML_OP_CONT};
    struct mock_options options = {0};
    options.registry = chance(random, 4) ? "OTHER" : "CUDA";
    options.synchronous = chance(random, 12) || blocking;
    options.eager = chance(random, 4);
    options.reads_host = chance(random, 5);
    options.reads_pinned = chance(random, 6);
    options.pinned = chance(random, 2);
    options.no_events = chance(random, 4);
    options.sets_async = !chance(random, 3);
    options.copies_from_host = chance(random, 3);
    options.peer = (enum mock_peer)pick(random, 3);
    options.refuses = chance(random, 3) ? refusals[pick(random, COUNT(refusals))] : GGML_OP_NONE;
    options.offloads = chance(random, 2);
    options.max_buffer = chance(random, 4) ? 8 * WIDTH * sizeof(float) : 0;
    options.optimizes = chance(random, 3);
    options.replays = chance(random, 2);
    options.optional_slots = chance(random, 2);
    return options;
}

static ggml_backend_t any_backend(uint64_t *random) {
    int i = pick(random, rig.n_devices + 1);
    return i < rig.n_devices ? rig.devices[i] : rig.cpu;
}

// Every element differs, so that a wrong offset or stride changes the result.
static void write_pattern(tensor *t, int salt) {
    float values[WIDTH];
    for (int i = 0; i < WIDTH; i++) values[i] = (float)((i * 7 + salt * 5) % 23 - 11) / 8;
    if (ggml_backend_buffer_is_host(t->buffer)) memcpy(t->data, values, sizeof values);
    else ggml_backend_tensor_set(t, values, 0, sizeof values);
}

static tensor *stored_square(uint64_t *random, int salt) {
    tensor *t = stored_3d(memory_of(any_backend(random)), 4, 4, 1);
    write_pattern(t, salt);
    return t;
}

struct model new_model(uint64_t *random) {
    struct model model;
    for (int i = 0; i < N_WEIGHTS; i++) model.weights[i] = as_weight(stored_square(random, i));
    for (int i = 0; i < N_STATES; i++) model.states[i] = stored_square(random, N_WEIGHTS + i);
    return model;
}

void write_inputs(const struct random_graph *built, int round) {
    for (int i = 0; i < N_INPUTS; i++) write_pattern(built->inputs[i], round * N_INPUTS + i);
}

static void read_states(const struct model *model, struct results *results) {
    for (int i = 0; i < N_STATES; i++)
        ggml_backend_tensor_get(model->states[i], results->states[i], 0, sizeof results->states[i]);
}

// A graph comes back right after itself and after another, so that cached plans are met both ways.
static struct random_graph build(struct trial trial, uint64_t seed, int round, const struct model *model) {
    next_graph();
    return random_graph(seed * 2 + (trial.rebuilds && round % 3 == 2), model, trial.writes_through_views);
}

// Uses neither the scheduler nor the graph allocator: every tensor has bytes of its own.
static void run_reference(struct trial trial, uint64_t seed, struct results *results) {
    uint64_t random = seed;
    struct model model = new_model(&random);
    for (int round = 0; round < SUBMITS; round++) {
        struct random_graph built = build(trial, seed, round, &model);
        owned_buffer(ggml_backend_alloc_ctx_tensors(rig.ctx, rig.cpu));
        write_inputs(&built, round);
        CHECK_EQ(ggml_backend_graph_compute(rig.cpu, built.g), GGML_STATUS_SUCCESS);
        for (int i = 0; i < N_OUTPUTS; i++)
            memcpy(results->outputs[round][i], built.outputs[i]->data, ggml_nbytes(built.outputs[i]));
    }
    read_states(&model, results);
}

void assign_some_nodes(graph *g, uint64_t random) {
    int one_in = 1 + pick(&random, 6);
    for (int i = 0; i < ggml_graph_n_nodes(g); i++) {
        tensor *node = ggml_graph_node(g, i);
        ggml_backend_t backend = any_backend(&random);
        bool only_a_view = node->op == GGML_OP_VIEW || node->op == GGML_OP_RESHAPE || node->op == GGML_OP_TRANSPOSE;
        if (chance(&random, one_in) && !only_a_view && ggml_backend_supports_op(backend, node)) on(backend, node);
    }
}

static void swap_sched(ggml_backend_sched_t *other) {
    ggml_backend_sched_t last = rig.sched;
    rig.sched = *other, *other = last;
}

// A graph that reads none is only allocated memory to a second scheduler, which may place it otherwise, as on stock.
static bool reads_a_copy(graph *g) {
    for (int i = 0; i < ggml_graph_n_nodes(g); i++) {
        tensor *const *sources = ggml_graph_node(g, i)->src;
        for (int s = 0; s < GGML_MAX_SRC; s++) {
            if (sources[s] && strchr(sources[s]->name, '#')) return true;
        }
    }
    return false;
}

// Makes a new scheduler the rig's. Returns whether it has left the graph's tensors with the first.
static bool allocate_on_another(ggml_backend_sched_t *first, const struct random_graph *built) {
    swap_sched(first);
    ggml_backend_buffer_t buffer = built->inputs[0]->buffer;
    CHECK(ggml_backend_sched_alloc_graph(new_sched(), built->g));
    return built->inputs[0]->buffer == buffer;
}

static void run_scheduled(struct trial trial, uint64_t seed, struct results *results) {
    uint64_t random = ~seed;
    for (int n = 1 + pick(&random, 3); n > 0; n--) {
        struct mock_options options = random_options(&random, trial.blocking);
        if (trial.adjust) trial.adjust(&options);
        add_device(options);
    }
    rig.parallel = chance(&random, 2);
    struct model model = new_model(&random);
    new_sched();
    if (trial.configure) trial.configure(rig.sched, seed);

    struct random_graph built = {0};
    ggml_backend_sched_t other = NULL;
    bool take_turns = false;
    for (int round = 0; round < SUBMITS; round++) {
        if (take_turns) swap_sched(&other);
        if (round == 1 && trial.changes_hands && reads_a_copy(built.g)) {
            take_turns = allocate_on_another(&other, &built);
            CHECK(take_turns);
        }
        if (round == 0 || trial.rebuilds) {
            built = build(trial, seed, round, &model);
            assign_some_nodes(built.g, random);
            CHECK(ggml_backend_sched_alloc_graph(rig.sched, built.g));
        }
        if (rig.before_write) rig.before_write(rig.sched);
        write_inputs(&built, round);
        CHECK_EQ(ggml_backend_sched_graph_compute_async(rig.sched, built.g), GGML_STATUS_SUCCESS);
        for (int i = 0; i < N_OUTPUTS; i++) {
            tensor *y = built.outputs[i];
            ggml_backend_t owner = ggml_backend_sched_get_tensor_backend(rig.sched, y);
            ggml_backend_tensor_get_async(owner, y, results->outputs[round][i], 0, ggml_nbytes(y));
        }
        if (trial.synchronizes) ggml_backend_sched_synchronize(rig.sched);
    }
    ggml_backend_sched_synchronize(rig.sched);
    ggml_backend_sched_free(other);
    if (trial.inspect) trial.inspect(rig.sched);
    read_states(&model, results);
}

static void compare(int seed, const struct results *actual, const struct results *expected) {
    for (int round = 0; round < SUBMITS; round++) {
        for (int i = 0; i < N_OUTPUTS; i++) {
            now_trying("seed %d, submit %d, output %d", seed, round, i);
            CHECK_FLOATS(actual->outputs[round][i], expected->outputs[round][i], WIDTH);
        }
    }
    for (int i = 0; i < N_STATES; i++) CHECK_FLOATS(actual->states[i], expected->states[i], WIDTH);
}

struct seeds chosen_seeds(int count) {
    struct seeds seeds = {1, count};
    const char *range = getenv("FERRY_TEST_SEEDS");
    if (range) CHECK(sscanf(range, "%d-%d", &seeds.first, &seeds.last) == 2 && seeds.first <= seeds.last);
    return seeds;
}

void run_trials(struct trial trial) {
    struct seeds seeds = chosen_seeds(trial.seeds);
    for (int seed = seeds.first; seed <= seeds.last; seed++) {
        struct results expected = {0}, actual = {0};
        now_trying("seed %d", seed);
        run_reference(trial, (uint64_t)seed, &expected);
        rig_reopen();
        run_scheduled(trial, (uint64_t)seed, &actual);
        compare(seed, &actual, &expected);
        rig_reopen();
    }
}
