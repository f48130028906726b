// The things that engines do, and that a careful client would not. Each can be chosen or left out by its name.
#pragma once

#include <stdint.h>
#include <stdio.h>

#define BEHAVIOURS(X)                                                                                                  \
    X(OVERLAP, "overlap", "submits again, and rewrites inputs, with no synchronize")                                   \
    X(REBUILD, "rebuild", "builds a graph over the last one with no synchronize")                                      \
    X(KEPT_POINTERS, "kept-pointers", "has a backend that follows pointers into earlier graphs")                       \
    X(INPUT_ONCE, "input-once", "writes an input once and computes often")                                             \
    X(CARRIED_INPUTS, "carried-inputs", "builds the same graph again and does not write its inputs")                   \
    X(READ_INPUTS, "read-inputs", "reads an input back")                                                               \
    X(READ_INTERMEDIATES, "read-intermediates", "reads a node that is no output")                                      \
    X(LATE_READS, "late-reads", "reads a result after it has written the next inputs")                                 \
    X(PLAIN_LEAVES, "plain-leaves", "leaves the input flag off")                                                       \
    X(MOVED_VIEWS, "moved-views", "moves a view in a graph that it keeps")                                             \
    X(REPOINT, "repoint", "points a tensor of its own at other bytes")                                                 \
    X(OP_PARAMS, "op-params", "edits a node's parameters between computes")                                            \
    X(CACHES, "caches", "has graphs write to a cache")                                                                 \
    X(IN_PLACE, "in-place", "has graphs write through views of inputs and nodes")                                      \
    X(STORED_ACCESS, "stored-access", "writes weights, caches and inputs of its own between computes")                 \
    X(STORED_COPIES, "stored-copies", "copies one cache to the other, or clears one, between computes")                \
    X(PARAMETERS, "parameters", "marks its weights as parameters, which makes nodes of them")                          \
    X(UNSELECTED, "unselected", "has branches that are allocated and not computed")                                    \
    X(ASSIGN, "assign", "assigns nodes and inputs to backends")                                                        \
    X(CALLBACK_READS, "callback-reads", "reads nodes, sources and inputs in the eval callback")                        \
    X(CALLBACK_WRITES, "callback-writes", "writes nodes, sources, inputs and caches in the eval callback")             \
    X(DEAD_TENSORS, "dead-tensors", "has those callbacks touch tensors that the graph has done with")                  \
    X(CALLBACK_STOPS, "callback-stops", "returns false from the eval callback")                                        \
    X(COPY_CALLBACK, "copy-callback", "uploads host weights itself")                                                   \
    X(DIRECT, "direct", "lets the scheduler allocate, and gives the graph straight to a backend")                      \
    X(GALLOCR, "gallocr", "uses the graph allocator with one buffer")                                                  \
    X(GALLOCR_N, "gallocr-n", "uses the graph allocator with two buffers")                                             \
    X(RESERVE, "reserve", "reserves several shapes, then runs smaller and larger ones")                                \
    X(MEASURE, "measure", "asks what a reservation would take")                                                        \
    X(SPLIT, "split", "splits a graph without allocating it")                                                          \
    X(SAME_OBJECT, "same-object", "allocates the very graph that it reserved")                                         \
    X(ALLOCATE_AGAIN, "allocate-again", "resets, and allocates the same graph again")                                  \
    X(IMPLICIT_ALLOC, "implicit-alloc", "leaves the allocation to compute")                                            \
    X(RENEW, "renew", "frees its scheduler or allocator and makes another")                                            \
    X(CHUNKS, "chunks", "has a device with a largest buffer size")                                                     \
    X(TIGHT_PACKING, "tight-packing", "has Ferry pack tightly however little that saves")                              \
    X(STOCK_PACKING, "stock-packing", "has Ferry keep stock's layout")                                                 \
    X(FULL_DEVICE, "full-device", "has devices with no more memory than stock needs")                                  \
    X(STREAMING, "streaming", "keeps weights on the host that are large enough for Ferry to stream")                   \
    X(STAGING, "staging", "has a Vulkan device and Ferry's staging ring, so host memory is not compared")              \
    X(HOST_READERS, "host-readers", "has a device that reads host memory in place")                                    \
    X(REORDERING, "reordering", "has a backend that reorders nodes")                                                   \
    X(HOST_DEVICE, "host-device", "has a device that computes in the CPU's buffer, as BLAS does")                      \
    X(PARALLEL, "parallel", "asks for pipeline parallelism")                                                           \
    X(SHARED_BACKENDS, "shared-backends", "has two schedulers on the same backends")                                   \
    X(OWN_BACKENDS, "own-backends", "has two schedulers, each with its own backends")                                  \
    X(BORROW, "borrow", "has one scheduler's graph read a result of the other's")                                      \
    X(ASYNC, "async", "queues sets and gets of its own")                                                               \
    X(UNORDERED, "unordered", "does not wait for those before a blocking call on the same bytes")                      \
    X(EVENTS, "events", "waits with events instead of a synchronize")                                                  \
    X(WINDOW, "window", "has Ferry hold graphs, and seldom waits; only --with and --only give it")                     \
    X(VARIANTS, "variants", "has graphs that differ in a node or two; only --with and --only give it")

#define AS_ENUMERATOR(id, name, meaning) id,
enum behaviour { BEHAVIOURS(AS_ENUMERATOR) N_BEHAVIOURS };

typedef uint64_t behaviour_set;
#define ONLY(behaviour) ((behaviour_set)1 << (behaviour))
#define DRAWN_BEHAVIOURS (ONLY(WINDOW) - 1)

// From names with commas between them. Exits at an unknown one.
behaviour_set parse_behaviours(const char *names);
void print_behaviours(behaviour_set set);
void explain_behaviours(void);
const char *behaviour_name(enum behaviour behaviour);
