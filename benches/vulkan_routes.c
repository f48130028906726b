// Times blocking sets and gets on each route, kind of memory and size. Each line of the output is a JSON object.
//
// Usage: vulkan_routes [LARGEST_SIZE [STAGING_SIZE]]
#include "ggml-ferry-vk.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { ROUTES = 3, MIN_ROUNDS = 21, MAX_ROUNDS = 501, HOST_VISIBLE = 2 };
static const double SECONDS_PER_SIZE = 0.8;
// A route that took this long, and four times the chosen one's time, is timed only once for the next size.
static const double SLOW_SECONDS = 0.005;

static const char *const memory_names[] = {"device", "device, mapped", "host, cached", "host, uncached"};
static const char *const route_names[ROUTES] = {"chosen", "direct", "staged"};

static struct ferry_vk *vk;
static size_t largest = 256 << 20;
static unsigned char *source, *target;

static void must(enum ferry_vk_status status) {
    if (status == FERRY_VK_OK) return;
    fprintf(stderr, "%s\n", ferry_vk_last_error());
    exit(EXIT_FAILURE);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *times, int count) {
    qsort(times, (size_t)count, sizeof *times, ascending);
    return times[count / 2];
}

static struct ferry_vk_info info(void) {
    struct ferry_vk_info info = {.struct_size = sizeof info};
    must(ferry_vk_get_info(vk, &info));
    return info;
}

// One transfer, at the next place in turn so that no cache holds its bytes. The device touches them last, as in real
// use.
static double time_one(ferry_vk_buffer buffer, bool reads, enum ferry_vk_route route, size_t size, bool *was_direct) {
    static size_t turn;
    size_t offset = turn++ % (largest / size) * size;
    unsigned char value = (unsigned char)rand(), last;
    must(ferry_vk_set_route(vk, FERRY_VK_ROUTE_STAGED));
    must(ferry_vk_memset(vk, buffer, offset, value, size, FERRY_VK_BLOCKING));
    must(ferry_vk_set_route(vk, route));

    uint64_t direct_before = info().direct_transfers;
    double started = now();
    must(reads ? ferry_vk_get(vk, buffer, offset, target + offset, size, FERRY_VK_BLOCKING)
               : ferry_vk_set(vk, buffer, offset, source + offset, size, FERRY_VK_BLOCKING));
    double seconds = now() - started;
    *was_direct = info().direct_transfers > direct_before;

    must(ferry_vk_get(vk, buffer, offset + size - 1, &last, 1, FERRY_VK_BLOCKING));
    if (last != (reads ? target : source)[offset + size - 1]) {
        fprintf(stderr, "the %s route gave a wrong byte\n", route_names[route]);
        exit(EXIT_FAILURE);
    }
    return seconds;
}

static void time_sizes(ferry_vk_buffer buffer, const char *memory, bool mapped, bool reads) {
    double previous[ROUTES] = {0};
    for (size_t size = 4 << 10; size <= largest; size *= 2) {
        double times[ROUTES][MAX_ROUNDS], started = now();
        int counts[ROUTES] = {0};
        bool direct[ROUTES] = {false};
        for (int round = 0; round < MAX_ROUNDS && (round < MIN_ROUNDS || now() - started < SECONDS_PER_SIZE); round++) {
            for (int turn = 0, first = rand() % ROUTES, step = 1 + rand() % 2; turn < ROUTES; turn++) {
                int route = (first + turn * step) % ROUTES;
                bool is_slow = previous[route] > SLOW_SECONDS && previous[route] > 4 * previous[FERRY_VK_ROUTE_AUTO];
                if ((route == FERRY_VK_ROUTE_DIRECT && !mapped) || (is_slow && round > 0)) continue;
                // A transfer is timed after one like it, so that what ran before does not decide if threads are awake.
                if (!is_slow) time_one(buffer, reads, route, size, &direct[route]);
                times[route][counts[route]++] = time_one(buffer, reads, route, size, &direct[route]);
            }
        }
        printf("{\"memory\": \"%s\", \"reads\": %d, \"bytes\": %zu, \"chose\": \"%s\"", memory, reads, size,
               direct[FERRY_VK_ROUTE_AUTO] ? "direct" : "staged");
        for (int route = 0; route < ROUTES; route++) {
            if (!counts[route]) continue;
            previous[route] = median(times[route], counts[route]);
            printf(", \"%s\": %.4g", route_names[route], previous[route]);
        }
        printf("}\n");
    }
}

static void time_memory(enum ferry_vk_memory memory) {
    ferry_vk_buffer buffer;
    if (ferry_vk_buffer_alloc(vk, largest, memory, 0, &buffer) != FERRY_VK_OK) {
        fprintf(stderr, "leaving out %s: %s\n", memory_names[memory], ferry_vk_last_error());
        return;
    }
    struct ferry_vk_buffer_info about = {.struct_size = sizeof about};
    must(ferry_vk_buffer_get_info(vk, buffer, &about));
    for (int reads = 0; reads < 2; reads++)
        time_sizes(buffer, memory_names[memory], about.memory_flags & HOST_VISIBLE, reads);

    // The first calibration is the one that the reads above made. The others show how much the result varies.
    for (int repeat = 0; repeat < 10; repeat++) {
        must(ferry_vk_buffer_get_info(vk, buffer, &about));
        if (about.read_threshold_basis < FERRY_VK_BASIS_CALIBRATED) break;
        printf("{\"memory\": \"%s\", \"flags\": %u, \"threshold\": %zu, \"calibrated\": %d, \"seconds\": %.4g}\n",
               memory_names[memory], about.memory_flags, about.read_threshold,
               about.read_threshold_basis == FERRY_VK_BASIS_CALIBRATED, (double)about.calibration_ns * 1e-9);
        must(ferry_vk_calibrate(vk, buffer));
    }
    must(ferry_vk_buffer_free(vk, buffer));
}

// The limit for staging: one vkCmdCopyBuffer between host and device memory, with no work for the host.
static void time_link(void) {
    ferry_vk_buffer ends[2];
    must(ferry_vk_buffer_alloc(vk, largest, FERRY_VK_MEMORY_HOST, 0, &ends[0]));
    must(ferry_vk_buffer_alloc(vk, largest, FERRY_VK_MEMORY_DEVICE, 0, &ends[1]));
    must(ferry_vk_set_route(vk, FERRY_VK_ROUTE_STAGED));
    for (int reads = 0; reads < 2; reads++) {
        for (size_t size = 4 << 10; size <= largest; size *= 2) {
            double times[MIN_ROUNDS];
            for (int round = 0; round < MIN_ROUNDS; round++) {
                double started = now();
                must(ferry_vk_copy(vk, ends[!reads], 0, ends[reads], 0, size, FERRY_VK_ASYNC));
                struct ferry_vk_point end;
                must(ferry_vk_mark(vk, &end));
                // Polling keeps the time that a sleeping thread takes to wake out of the figure.
                while (ferry_vk_wait(vk, end.value, 0) == FERRY_VK_TIMEOUT) continue;
                must(ferry_vk_synchronize(vk));
                times[round] = now() - started;
            }
            printf("{\"reads\": %d, \"bytes\": %zu, \"link\": %.4g}\n", reads, size, median(times, MIN_ROUNDS));
        }
    }
    for (int end = 0; end < 2; end++) must(ferry_vk_buffer_free(vk, ends[end]));
}

int main(int argc, char **argv) {
    if (argc > 1) largest = strtoull(argv[1], NULL, 10);
    struct ferry_vk_options options = {.struct_size = sizeof options};
    if (argc > 2) options.staging_size = strtoull(argv[2], NULL, 10);
    must(ferry_vk_open(FERRY_VK_BEST_DEVICE, &options, &vk));
    source = malloc(largest), target = malloc(largest);
    if (!source || !target) return perror("malloc"), EXIT_FAILURE;
    for (size_t at = 0; at < largest; at++) source[at] = target[at] = (unsigned char)(at * 2654435761u >> 13);

    printf("{\"device\": \"%s\"}\n", info().device_name);
    time_link();
    for (int memory = 0; memory < 4; memory++) time_memory(memory);
    ferry_vk_close(vk);
    free(source), free(target);
}
