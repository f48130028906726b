#include "sharing.h"
#include "driver.h"
#include "internal.h"

#include <string.h>

struct mock_sharing mock_sharing;

bool mock_driver_shares(const void *address) {
    bool is_managed = (uintptr_t)address - (uintptr_t)mock_sharing.managed_block < mock_sharing.managed_bytes;
    return is_managed || mock_sharing.pageable || (mock_sharing.registers && mock_cuda_registered(address, 1));
}

void *mock_managed_new(size_t size) {
    CHECK(mock_sharing.managed && !mock_sharing.managed_block);
    void *block = aligned_new(256, size);
    mock_sharing.managed_bytes = size;
    return mock_sharing.managed_block = memset(block, 0xff, size);
}

void mock_managed_free(void *block) {
    CHECK(block == mock_sharing.managed_block);
    aligned_delete(block);
    mock_sharing.managed_block = NULL;
    mock_sharing.managed_bytes = 0;
    mock_sharing.is_coarse_grained = false;
}

void mock_device_finish(ggml_backend_t backend) {
    for (struct queue *queue = queue_of(backend)->device->queues; queue; queue = queue->next) {
        queue_wait_on_host(queue_end(queue));
    }
}

void mock_device_synchronize(ggml_backend_t backend) {
    if (mock_sharing.is_capturing) FAIL("the device is synchronized while another thread captures a graph");
    mock_device_finish(backend);
}
