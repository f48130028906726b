"""Unmodified llama.cpp on Ferry, compared with the same binaries on stock ggml."""
