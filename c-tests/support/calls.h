// Reads any bytes as a set of devices and a legal sequence of API calls on them.
//
// Every value that is read back must equal that of a twin, which does each step at once on the CPU, with neither a
// scheduler nor a graph allocator. Nothing may be left allocated at the end.
#pragma once

#include <stddef.h>
#include <stdint.h>

// Needs an empty rig, and leaves one.
void run_calls(const uint8_t *bytes, size_t size);
