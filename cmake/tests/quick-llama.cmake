# Included after llama.cpp's project(). Every logit is computed in ggml, which keeps stock's flags,
# so libllama can be built without optimisation, which takes a fraction of the time.
cmake_language(DEFER CALL target_compile_options llama PRIVATE -O0)
