# shellcheck shell=bash
# Shared by the checks, which `make check` starts from the top of the source tree.

export LC_ALL=C
read -ra cc <<< "${CC:-cc}"
read -ra cxx <<< "${CXX:-c++}"
root=$PWD
build=$(cd "${BUILD:-build}" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
layers=$root/test/checks/layers.txt
export cc cxx root build

# Runs each function in a subshell that stops at its first error, and shows its output if so.
run_checks() {
    local check status failed=0
    for check; do
        set +e
        (
            set -euo pipefail
            shopt -s inherit_errexit
            "$check"
        ) > "$scratch/output" 2>&1
        status=$?
        if ((status == 0)); then
            echo "ok      $check"
        else
            echo "FAILED  $check"
            tail -n 40 "$scratch/output"
            failed=$((failed + 1))
        fi
    done
    echo "$(($# - failed)) passed, $failed failed"
    ((failed == 0))
}

# Passes its input on, and fails if there was any.
expect_nothing() {
    awk '{ print } END { exit NR > 0 }'
}

# Prints the folders of lib/ that are of the given kinds.
folders_of() {
    awk -v kinds=" $* " 'index(kinds, " " $1 " ") { print $2 }' "$layers"
}
