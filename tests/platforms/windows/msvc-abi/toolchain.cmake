# The stand-ins for Microsoft's tools, which CMake takes for MSVC's.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(CMAKE_C_COMPILER "${CMAKE_CURRENT_LIST_DIR}/clang-cl")
set(CMAKE_CXX_COMPILER "${CMAKE_CURRENT_LIST_DIR}/clang-cl")
set(CMAKE_LINKER "${CMAKE_CURRENT_LIST_DIR}/link" CACHE FILEPATH "")
set(CMAKE_AR "${CMAKE_CURRENT_LIST_DIR}/lib" CACHE FILEPATH "")
set(CMAKE_RC_COMPILER x86_64-w64-mingw32-windres)
# The linker drops what is not referred to, as in a release build, and imports no variable unasked, as MinGW's would.
set(CMAKE_EXE_LINKER_FLAGS_INIT "/MANIFEST:NO /OPT:REF /auto-import:no")
set(CMAKE_SHARED_LINKER_FLAGS_INIT "${CMAKE_EXE_LINKER_FLAGS_INIT}")
# A debug build would need Microsoft's checks at run time.
set(CMAKE_TRY_COMPILE_CONFIGURATION Release)
