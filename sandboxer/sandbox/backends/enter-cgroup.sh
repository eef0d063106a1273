# Starts bwrap inside its cgroup, so that no process of the sandbox ever runs outside it.
#
#   enter-cgroup.sh FOLDER... -- BWRAP ARGUMENT...   join these version 1 cgroups
#   enter-cgroup.sh --scope BWRAP --args FD ...      show the runner the version 2 cgroup that systemd made
set -e

if [ "$1" = --scope ]; then
    while IFS= read -r line; do
        case $line in 0::*) scope=/sys/fs/cgroup${line#0::} ;; esac
    done </proc/self/cgroup
    bwrap=$2 options=$4
    shift 4
    exec "$bwrap" --args "$options" --ro-bind "$scope" /sys/fs/cgroup "$@"
fi

while [ "$1" != -- ]; do
    # Moving oneself by `tasks` avoids a kernel lock that costs `cgroup.procs` several milliseconds.
    echo 0 >"$1/tasks"
    shift
done
shift
exec "$@"
