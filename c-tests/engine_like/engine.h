// The state of the engine that a program plays, shared by the files that carry out its steps.
//
// Whether a step applies depends only on earlier steps, never on the library, so all runs make the same calls.
#pragma once

#include "rig.h"
#include "run.h"

enum { MAX_TENSORS = 4 * MAX_RECIPE_NODES, GRAPH_SIZE = 4 * MAX_TENSORS };

// A tensor of the current graph, as it was built.
struct part {
    tensor *t;
    tensor *sources[2];
    int viewed;  // the part that this is a view of, or -1
    int place;
    ggml_backend_t backend;  // before the graph was allocated again with its addresses, or NULL
    int asked_in;  // the last of the client's computes in which the eval callback was asked about it
};

// What a recipe's node became.
struct value {
    tensor *t;
    bool is_input, is_output;
    // A view that can be moved, to one of `positions` offsets that are `stride` bytes apart.
    tensor *movable;
    int position, positions;
    size_t stride;
    enum { UNWRITTEN, WRITTEN, CONSUMED } freshness;
};

// A scheduler or a graph allocator, with the one graph that it works on.
struct client {
    struct client_options options;
    int n_backends;
    ggml_backend_t backends[MAX_DEVICES + 1];
    ggml_backend_sched_t sched;
    ggml_gallocr_t gallocr;

    struct ggml_context *ctx;
    enum { NO_GRAPH, BUILT, RESERVED, ALLOCATED } state;
    struct shape shape;
    graph *g;
    struct part parts[MAX_TENSORS];
    int n_parts;
    struct value values[MAX_RECIPE_NODES];
    bool borrows, computed, written_since_compute, in_flight, has_stopped;
    int n_computes;

    const struct step *watches[MAX_WATCHES];
    int n_watches;

    // The reference's copy of the last graph's inputs, for a graph of the same shape to find.
    bool carries;
    float carried[MAX_RECIPE_NODES][WIDE * MAX_TOKENS];
};

struct engine {
    const struct run *run;
    const struct program *program;
    struct record *record;
    struct client clients[MAX_CLIENTS];
    tensor *stored[N_STORED];
    bool sizes_spoilt, values_spoilt;
};
extern struct engine engine;

static inline bool is_drawn(enum behaviour behaviour) { return engine.program->drawn & ONLY(behaviour); }
static inline void performed(enum behaviour behaviour) { engine.record->performed |= ONLY(behaviour); }
static inline tensor *root_of(tensor *t) { return t->view_src ? t->view_src : t; }
static inline bool may_run_in_place(const tensor *t) {
    return t->op == GGML_OP_SCALE || t->op == GGML_OP_ADD || t->op == GGML_OP_MUL;
}
static inline bool is_on_host(const tensor *t) { return ggml_backend_buffer_is_host(t->buffer); }
static inline struct observation *observation(int index) {
    return &engine.record->observations[engine.record->last_step][index];
}

// engine.c
void open_client(struct client *client);
void close_client(struct client *client);
ggml_backend_t backend_at(const struct client *client, int place);
size_t stored_stride(const tensor *stored_tensor);

// steps.c
void take_step(const struct step *step);

// graphs.c
// NULL for a tensor that the scheduler has added.
struct part *part_of(const struct client *client, const tensor *t);
void build_graph(struct client *client, struct shape shape);
void assign_nodes(struct client *client);
void move_view(struct client *client, struct value *value, int position);
float factor_of(int detail);
// With no `node`, whether it is read at all.
bool is_read_after(const struct client *client, const tensor *root, const tensor *node);

// transfers.c
void write_tensor(struct client *client, tensor *t, enum access access, int salt);
void read_tensor(struct client *client, tensor *t, enum access access, int index, const char *what);
void copy_tensor(struct client *client, tensor *from, tensor *to, enum access access);
void clear_buffer_of(tensor *t, int salt);
void note_queued_transfer(struct client *client, ggml_backend_t backend);
void wait_for_client(struct client *client, enum wait wait);
void wait_for_all(void);
// The engine orders its own queued transfers against every queue that they are not on.
void finish_transfers_outside(const struct client *client);

// callbacks.c
void install_callbacks(struct client *client);
void compute_reference(struct client *client);

// sizes.c
void observe_size(int index, const char *what, const char *owner, size_t bytes);
void observe_sizes(const struct client *client);

// stale_layout.c
void note_stale_layout(const struct client *client);

// exemptions.c
bool overlap(const tensor *a, const tensor *b);
bool reads(const tensor *node, const tensor *source);
bool is_source_after(const struct client *client, const struct part *part, const tensor *source);
bool reads_intermediates(void);
void note_spoilt_writes(const struct client *client);
void note_callback_write(const struct client *client, const struct part *writer, tensor *t);
bool is_under_a_copy(const struct client *client, const struct part *reader, const tensor *t);
void note_rewritten_sources(const struct client *client);
void note_reassignment(const struct client *client);

// listing.c
__attribute__((format(printf, 1, 2))) void list(const char *format, ...);
void list_setup(void);
void list_graph(const struct client *client);
