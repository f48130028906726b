// Whatever FERRY_TRACE names, and whoever forks, the engine goes on and the trace stays whole.
#include "reports.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

// After this many seconds a process counts as hung, and SIGALRM ends it.
enum { HUNG = 60 };

static char folder[] = "/tmp/ferry-trace-XXXXXX", path[64];

static const char *trace_to(const char *name) {
    CHECK(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/%s", folder, name);
    setenv("FERRY_TRACE", path, 1);
    return path;
}

static int occurrences(const char *text, const char *part) {
    int count = 0;
    for (; (text = strstr(text, part)); text++) count++;
    return count;
}

// Checks that the file has its head, one whole event on each line, and its tail. Removes it, and counts `part` in it.
static int count_in_trace(const char *file, const char *part) {
    int descriptor = open(file, O_RDONLY);
    char *text = read_all(descriptor);
    int count = occurrences(text, part), events = occurrences(text, "\n{\"args\":{");
    CHECK(matches(text, "^\\{\"displayTimeUnit\":\"ms\",\"traceEvents\":\\[$"));
    CHECK_TEXT(text + strlen(text) - 5, "}\n]}\n");
    CHECK_EQ(occurrences(text, "\n"), events + 2);
    CHECK_EQ(occurrences(text, "},\n"), events - 1);
    CHECK_EQ(occurrences(text, "\"ph\":"), events);
    free(text);
    CHECK(close(descriptor) == 0 && unlink(file) == 0);
    rmdir(folder);
    return count;
}

static int warnings;

static void count_warning(enum ggml_log_level level, const char *text, void *pattern) {
    if (level != GGML_LOG_LEVEL_WARN) return;
    if (!matches(text, pattern)) FAIL("an unexpected warning: %s", text);
    warnings++;
}

static void check_goes_on_with_one_warning(const char *pattern) {
    alarm(HUNG);
    ggml_log_set(count_warning, (void *)pattern);
    ggml_backend_t device = DISCRETE();
    new_sched();
    stream(allocated(doubling(device, WIDTH)));
    CHECK_EQ(warnings, 1);

    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    CHECK(!sigismember(&blocked, SIGPIPE) && !sigismember(&blocked, SIGXFSZ));
    CHECK(signal(SIGXFSZ, SIG_DFL) == SIG_DFL);
}

FERRY_TEST(under_a_file) {
    setenv("FERRY_TRACE", "/dev/null/Trace.json", 1);
    check_goes_on_with_one_warning("FERRY_TRACE=\"/dev/null/Trace.json\": Not a directory");
}

FERRY_TEST(a_directory) {
    trace_to(".");
    check_goes_on_with_one_warning("FERRY_TRACE.*Is a directory");
    rmdir(folder);
}

FERRY_TEST(a_full_disk) {
    setenv("FERRY_TRACE", "/dev/full", 1);
    check_goes_on_with_one_warning("FERRY_TRACE.*No space left");
}

static void check_pipe(bool has_reader) {
    CHECK_EQ(mkfifo(trace_to("pipe"), 0600), 0);
    if (has_reader) CHECK(open(path, O_RDONLY | O_NONBLOCK) >= 0);
    check_goes_on_with_one_warning("FERRY_TRACE.*is a pipe");
    unlink(path), rmdir(folder);
}

FERRY_TEST(a_pipe_with_no_reader) { check_pipe(false); }
FERRY_TEST(a_pipe_whose_reader_stalls) { check_pipe(true); }

static void limit_files_to(rlim_t bytes) {
    signal(SIGXFSZ, SIG_DFL);
    CHECK_EQ(setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, bytes}), 0);
}

FERRY_TEST(past_the_file_size_limit) {
    trace_to("trace.json");
    limit_files_to(4096);
    check_goes_on_with_one_warning("FERRY_TRACE.*file size limit");
    CHECK(count_in_trace(path, "\"ph\":\"B\"") > 0);
}

FERRY_TEST(past_a_limit_that_is_set_later_and_lower) {
    trace_to("trace.json");
    struct job job = direct_doubling(rig.cpu, stored(rig.cpu, WIDTH, 1));
    for (int i = 0; i < 100; i++) queue(rig.cpu, job.g);
    limit_files_to(4096);
    check_goes_on_with_one_warning("FERRY_TRACE.*file size limit");
    CHECK_EQ(count_in_trace(path, "graph_compute"), 200);
}

FERRY_TEST(a_file_that_another_process_traces_to) {
    int other = open(trace_to("trace.json"), O_RDWR | O_CREAT, 0600);
    CHECK(flock(other, LOCK_EX) == 0 && write(other, "theirs", 6) == 6);
    check_goes_on_with_one_warning("FERRY_TRACE.*another process.*%p");
    char *text = read_all(other);
    CHECK_TEXT(text, "theirs");
    free(text), unlink(path), rmdir(folder);
}

// Valgrind changes the status of a child, which cannot free what the threads that it lacks have allocated.
static pid_t in_a_child(void (*body)(void)) {
    pid_t child = fork();
    if (child == 0) {
        alarm(HUNG);
        if (body) body();
        exit(EXIT_SUCCESS);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) != EXIT_FAILURE);
    return child;
}

static struct job on_device, on_cpu;
static atomic_int computed;
static atomic_bool stops;

static void prepare_jobs(void) {
    ggml_backend_t device = DISCRETE();
    on_device = direct_doubling(device, stored(device, WIDTH, 1));
    on_cpu = direct_doubling(rig.cpu, stored(rig.cpu, WIDTH, 3));
}

static void *keep_computing(void *unused UNUSED) {
    for (; !stops; computed++) {
        CHECK_EQ(ggml_backend_graph_compute(rig.devices[0], on_device.g), GGML_STATUS_SUCCESS);
        sched_yield();
    }
    return NULL;
}

static void compute_on_the_cpu(void) {
    queue(rig.cpu, on_cpu.g);
    CHECK_ALL(on_cpu.y, 6);
}

static void fork_beside_a_computing_thread(void (*body)(void)) {
    prepare_jobs();
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, keep_computing, NULL), 0);
    while (!computed) sched_yield();
    for (int i = 0; i < 20; i++) in_a_child(body);
    stops = true;
    pthread_join(thread, NULL);
}

FERRY_TEST(children_that_exit_leave_the_trace_and_the_closing_line_to_the_parent) {
    trace_to("trace.json");
    setenv("GGML_SCHED_SANITIZE", "1", 1);
    fork_beside_a_computing_thread(NULL);
    CHECK(!printed("accesses checked"));
    CHECK_EQ(count_in_trace(path, "graph_compute"), 3 * computed);
}

FERRY_TEST(children_that_compute_leave_the_trace_alone) {
    trace_to("trace.json");
    fork_beside_a_computing_thread(compute_on_the_cpu);
    CHECK_EQ(count_in_trace(path, "graph_compute"), 3 * computed);
}

FERRY_TEST(children_that_compute_count_their_own_accesses) {
    setenv("GGML_SCHED_SANITIZE", "1", 1);
    fork_beside_a_computing_thread(compute_on_the_cpu);
    char *output = read_all(STDERR_FILENO);
    CHECK_EQ(occurrences(output, " 0 race(s) reported, 4 accesses checked\n"), 20);
    free(output);
}

FERRY_TEST(a_child_has_its_own_trace_if_the_name_holds_the_process_id) {
    trace_to("%p.json");
    prepare_jobs();
    const pid_t processes[] = {getpid(), in_a_child(compute_on_the_cpu)};
    for (int is_child = 0; is_child < 2; is_child++) {
        snprintf(path, sizeof path, "%s/%d.json", folder, processes[is_child]);
        CHECK_EQ(count_in_trace(path, "graph_compute"), 2 * is_child);
    }
}

static pid_t parent;

static int count_threads(void) {
    struct dirent **entries;
    int n = scandir("/proc/self/task", &entries, NULL, NULL), threads = 0;
    for (int i = 0; i < n; free(entries[i++])) threads += entries[i]->d_name[0] != '.';
    free(entries);
    return threads;
}

static void stage_a_large_input(void) {
    // An emulator has threads of its own.
    int threads = count_threads();
    rig_reopen();
    ggml_backend_t device = DEVICE(.reads_host = true);
    new_sched();
    tensor *x = output(input("x", 4 << 20));
    struct job job = allocated(job_of(x, on(device, times(2, x)), 2));
    submit(job, 1), submit(job, 2);
    check_submitted();

    // Two copy with the caller. Only the parent has the thread that gives back idle slots.
    CHECK_EQ(count_threads() - threads, 2 + (getpid() == parent));
}

FERRY_TEST(a_child_starts_copy_threads_of_its_own) {
    setenv("FERRY_COPY_THREADS", "3", 1);
    parent = getpid();
    stage_a_large_input();
    in_a_child(stage_a_large_input);
}
