// Turning a graph into queued kernels: reordering, out-of-order execution and replay.
#include "ggml-impl.h"
#include "internal.h"

#include <stdlib.h>
#include <string.h>

static bool does_work(const struct ggml_tensor *node) {
    return !ggml_op_is_empty(node->op) && !ggml_is_empty(node) && (node->flags & GGML_TENSOR_FLAG_COMPUTE);
}

bool mock_may_overtake(const struct ggml_tensor *first, const struct ggml_tensor *second) {
    if (!does_work(first) || !does_work(second) || first->view_src || second->view_src) return false;
    for (int i = 0; i < GGML_MAX_SRC && second->src[i]; i++) {
        if (second->src[i] == first || second->src[i]->view_src == first) return false;
    }
    return true;
}

void graph_optimize(ggml_backend_t backend UNUSED, struct ggml_cgraph *graph,
                    struct ggml_backend_graph_optimize_params *params) {
    mock_enter(MOCK_OPTIMIZE);
    struct ggml_tensor **nodes = graph->nodes;
    for (int i = 0; i + 1 < graph->n_nodes; i++) {
        if (!mock_may_overtake(nodes[i], nodes[i + 1])) continue;
        struct ggml_tensor *first = nodes[i];
        nodes[i] = nodes[i + 1];
        nodes[++i] = first;
    }
    // As ggml-cuda does for a choice of experts, even at the end of a split.
    for (int i = 0; i < graph->n_nodes; i++) {
        if (!strcmp(nodes[i]->name, "router")) params->add_alloc_dep(params->user_data, nodes[i]->src[0], nodes[i + 1]);
    }
    // Every pair is covered, so that capture_kernels may invert any of them in any slice.
    for (int i = 0; i + 1 < graph->n_nodes; i++) {
        if (!mock_may_overtake(nodes[i], nodes[i + 1])) continue;
        params->add_alloc_dep(params->user_data, nodes[i], nodes[i + 1]);
        for (int s = 0; s < GGML_MAX_SRC && nodes[i]->src[s]; s++) {
            params->add_alloc_dep(params->user_data, nodes[i]->src[s], nodes[i + 1]);
        }
    }
}

static struct capture capture_kernels(struct device *device, const struct ggml_cgraph *graph) {
    struct capture capture = {graph->nodes[0], graph->uid, mock_zalloc(graph->n_nodes * sizeof(struct kernel)), 0,
                              NULL};
    for (int i = 0; i < graph->n_nodes; i++) {
        const struct ggml_tensor *node = graph->nodes[i];
        if (device->options.optimizes && i + 1 < graph->n_nodes && mock_may_overtake(node, graph->nodes[i + 1])) {
            capture.kernels[capture.n_kernels++] = kernel_capture(device, graph->nodes[++i]);
            device->stats.out_of_order++;
        }
        if (does_work(node)) capture.kernels[capture.n_kernels++] = kernel_capture(device, node);
    }
    return capture;
}

static void launch(struct queue *queue, const struct capture *capture) {
    for (int i = 0; i < capture->n_kernels; i++) {
        queue->device->stats.kernels++;
        queue->device->stats.last_source = capture->kernels[i].src[0].address;
        queue_push(queue, (struct command){.kind = RUN_KERNEL, .kernel = capture->kernels[i]});
    }
}

static struct capture *cache_entry(struct queue *queue, const struct ggml_tensor *first_node) {
    struct capture **link = &queue->captures;
    while (*link && (*link)->first_node != first_node) link = &(*link)->next;
    if (!*link) *link = mock_zalloc(sizeof **link);
    return *link;
}

// As in ggml's CUDA backend, an unchanged uid skips every comparison.
static const struct capture *replayable(struct queue *queue, const struct ggml_cgraph *graph) {
    struct capture *cached = cache_entry(queue, graph->nodes[0]);
    bool unchanged = graph->uid != 0 && graph->uid == cached->uid;
    if (!unchanged) {
        struct capture fresh = capture_kernels(queue->device, graph);
        unchanged = cached->kernels && cached->n_kernels == fresh.n_kernels &&
                    !memcmp(cached->kernels, fresh.kernels, fresh.n_kernels * sizeof(struct kernel));
        free(cached->kernels);
        fresh.next = cached->next;
        *cached = fresh;
    }
    queue->device->stats.replays += unchanged;
    queue->device->stats.captures += !unchanged;
    return cached;
}

static void keep_tensor(struct queue *queue, const struct ggml_tensor *tensor) {
    struct kept_tensor *kept = mock_zalloc(sizeof *kept);
    *kept = (struct kept_tensor){tensor, tensor->buffer, tensor->data, queue->kept};
    queue->kept = kept;
}

// ggml's Vulkan backend places its barriers by the buffers and offsets of the tensors that it has seen since it was
// last synchronized. It reads those through the old pointers, so a changed tensor costs a barrier or the process.
static void revisit_and_keep_tensors(struct queue *queue, const struct ggml_cgraph *graph) {
    for (const struct kept_tensor *kept = queue->kept; kept; kept = kept->next) {
        if (kept->tensor->buffer != kept->buffer || kept->tensor->data != kept->data) {
            FAIL("%s follows a pointer into a graph that is gone", queue->device->name);
        }
        memory_resolve(kept->data, 0);
    }
    for (int i = 0; i < graph->n_nodes; i++) {
        const struct ggml_tensor *node = graph->nodes[i];
        if (!does_work(node)) continue;
        keep_tensor(queue, node);
        for (int s = 0; s < GGML_MAX_SRC && node->src[s]; s++) keep_tensor(queue, node->src[s]);
    }
}

void graph_drop_kept_tensors(struct queue *queue) {
    while (queue->kept) {
        struct kept_tensor *kept = queue->kept;
        queue->kept = kept->next;
        free(kept);
    }
}

enum ggml_status graph_compute(ggml_backend_t backend, struct ggml_cgraph *graph) {
    mock_enter(MOCK_COMPUTE);
    struct queue *queue = queue_of(backend);
    if (mock.compute_status != GGML_STATUS_SUCCESS || graph->n_nodes == 0) return mock.compute_status;
    if (queue->device->options.keeps_tensors) revisit_and_keep_tensors(queue, graph);
    if (queue->device->options.replays) {
        launch(queue, replayable(queue, graph));
    } else {
        struct capture once = capture_kernels(queue->device, graph);
        launch(queue, &once);
        free(once.kernels);
    }
    return GGML_STATUS_SUCCESS;
}

void graph_drop_captures(struct queue *queue) {
    while (queue->captures) {
        struct capture *capture = queue->captures;
        queue->captures = capture->next;
        free(capture->kernels);
        free(capture);
    }
}
