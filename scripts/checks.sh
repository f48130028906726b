# shellcheck shell=bash
# Checks, for the scripts that test a build. They source common.sh first.

# check DESCRIPTION COMMAND...
check() {
    "${@:2}" || fail "not true: $1"
    echo "ok: $1"
}

same() {
    diff <(echo "$1") <(echo "$2")
}

# refuses MESSAGE COMMAND...: COMMAND fails and says MESSAGE, however CMake wraps the lines.
refuses() {
    local output
    ! output=$("${@:2}" 2>&1) && [[ $(tr -s ' \n' ' ' <<<"$output") == *"$1"* ]] && return
    echo "$output" >&2
    return 1
}
