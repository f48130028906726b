#version 450
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer Source { uint source[]; };
layout(binding = 1) writeonly buffer Target { uint target[]; };
layout(push_constant) uniform Words { uint from, to, count; };

void main() {
    uint at = gl_GlobalInvocationID.x;
    if (at < count) target[to + at] = 3 * source[from + at] + 1;
}
