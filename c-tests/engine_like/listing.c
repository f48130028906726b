// Prints what a run does, for the report of a failure.
#include "engine.h"

#include <stdarg.h>

void list(const char *format, ...) {
    if (!engine.run->lists) return;
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%3d  ", engine.record->last_step);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
}

static void list_flag(bool is_set, const char *name) {
    if (is_set) fprintf(stderr, " %s", name);
}
#define LIST_FLAG(options, field) list_flag((options)->field, #field)

static void list_device(int index) {
    const struct device_options *device = &engine.program->devices[index];
    const struct mock_options *options = &device->mock;
    fprintf(stderr, "     DEV%d: %s", index, device->registry);
    list_flag(engine.run->eager_mask >> index & 1, "eager");
    list_flag(engine.run->is_short, "seems-full");
    LIST_FLAG(device, uses_cpu_buffer), LIST_FLAG(options, synchronous), LIST_FLAG(options, reads_host);
    LIST_FLAG(options, reads_pinned), LIST_FLAG(options, pinned), LIST_FLAG(options, no_events);
    LIST_FLAG(options, sets_async), LIST_FLAG(options, copies_from_host), LIST_FLAG(options, offloads);
    LIST_FLAG(options, optimizes), LIST_FLAG(options, replays), LIST_FLAG(options, optional_slots);
    LIST_FLAG(options, keeps_tensors);
    if (options->peer) fprintf(stderr, " peer=%s", options->peer == MOCK_PEER_ON_SOURCE ? "source" : "destination");
    if (options->refuses) fprintf(stderr, " refuses=%s", ggml_op_name(options->refuses));
    if (options->max_buffer) fprintf(stderr, " max_buffer=%zu", options->max_buffer);
    if (engine.run->capacities[index]) fprintf(stderr, " capacity=%zu", engine.run->capacities[index]);
    fputc('\n', stderr);
}

void list_setup(void) {
    static const char *const kinds[] = {"scheduler", "scheduler with every node assigned to DEV0", "allocator",
                                        "allocator of two buffers"};
    if (!engine.run->lists) return;
    for (int i = 0; i < rig.n_devices; i++) list_device(i);
    for (int i = 0; i < engine.program->n_clients; i++) {
        const struct client_options *options = &engine.clients[i].options;
        fprintf(stderr, "     client %d: %s", i, kinds[options->kind]);
        LIST_FLAG(options, parallel), LIST_FLAG(options, op_offload), LIST_FLAG(options, own_backends);
        LIST_FLAG(options, pinned_inputs);
        fputc('\n', stderr);
    }
}

static void list_source(const tensor *built, const tensor *now) {
    fputs(built->name, stderr);
    bool is_stored = false;
    for (int i = 0; i < N_STORED; i++) is_stored |= built == engine.stored[i];
    if (is_stored) fprintf(stderr, " in %s", ggml_backend_buffer_name(built->buffer));
    if (now != built) fputs(" (copied)", stderr);
}

static void list_part(const struct client *client, const struct part *part) {
    tensor *t = part->t;
    fprintf(stderr, "       %s[%d,%d] = %s(", t->name, (int)t->ne[0], (int)t->ne[1], ggml_op_name(t->op));
    for (int s = 0; s < 2 && part->sources[s]; s++) {
        if (s) fputs(", ", stderr);
        list_source(part->sources[s], t->src[s]);
    }
    fputc(')', stderr);
    list_flag(t->flags & GGML_TENSOR_FLAG_INPUT, "input");
    list_flag(t->flags & GGML_TENSOR_FLAG_OUTPUT, "output");
    list_flag(t->op != GGML_OP_NONE && !(t->flags & GGML_TENSOR_FLAG_COMPUTE), "unselected");
    bool allocated = client->state == ALLOCATED && t->buffer;
    if (allocated && client->sched && t->op != GGML_OP_VIEW) {
        ggml_backend_t backend = ggml_backend_sched_get_tensor_backend(client->sched, t);
        if (backend) fprintf(stderr, " on %s", ggml_backend_name(backend));
    }
    if (t->view_src) {
        fprintf(stderr, " at %s+%zu", t->view_src->name, t->view_offs);
    } else if (allocated) {
        ptrdiff_t offset = (char *)t->data - (char *)ggml_backend_buffer_get_base(t->buffer);
        fprintf(stderr, " at %s+%td of %zu", ggml_backend_buffer_name(t->buffer), offset, t->buffer->size);
    }
    fputc('\n', stderr);
}

void list_graph(const struct client *client) {
    for (int i = 0; engine.run->lists && i < client->n_parts; i++) list_part(client, &client->parts[i]);
}
