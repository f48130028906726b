# shellcheck shell=bash
# Where the Windows toolchain is, for the scripts that source this file.

# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../../scripts/common.sh"

export WINDOWS_CACHE=$FERRY_CACHE/windows
export WINEPREFIX=$WINDOWS_CACHE/wine WINEDEBUG=-all
# Wine would offer to fetch .NET and a browser, write menu entries, and wait in a debugger after a crash.
export WINEDLLOVERRIDES="mscoree,mshtml,winemenubuilder.exe,winedbg.exe="
export MINGW=x86_64-w64-mingw32
