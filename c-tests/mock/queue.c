// In-order queues that run no further than a waiter needs.
#include "internal.h"

#include <stdlib.h>

// Returns whether any kernel or copy ran. A mark is always in the past, so waits cannot cycle.
static bool run_to(struct mark mark) {
    bool worked = false;
    struct queue *queue = mark.queue;
    while (queue && queue->finished < mark.count) {
        struct command *command = queue->head;
        switch (command->kind) {
        case RUN_KERNEL: kernel_run(&command->kernel); break;
        case MOVE_BYTES: memory_move(command->move.to, command->move.from, command->move.size); break;
        case WAIT_FOR_MARK: worked |= run_to(command->mark); break;
        }
        worked |= command->kind != WAIT_FOR_MARK;
        queue->head = command->next;
        queue->finished++;
        free(command);
    }
    return worked;
}

struct mark queue_end(struct queue *queue) { return (struct mark){queue, queue->submitted}; }

void queue_push(struct queue *queue, struct command command) {
    struct command *queued = mock_zalloc(sizeof *queued);
    *queued = command;
    *(queue->head ? &queue->tail->next : &queue->head) = queued;
    queue->tail = queued;
    queue->submitted++;
    if (queue->device->options.synchronous || queue->device->options.eager) run_to(queue_end(queue));
}

void queue_wait_on_host(struct mark mark) { mock.stalls += run_to(mark); }

bool mock_is_busy(ggml_backend_t backend) {
    for (const struct command *command = queue_of(backend)->head; command; command = command->next) {
        if (command->kind != WAIT_FOR_MARK) return true;
    }
    return false;
}
