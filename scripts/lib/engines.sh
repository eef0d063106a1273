# shellcheck shell=bash
# Finds or starts the engines that the tests run on. Needs host.sh.

STATE=/var/tmp/sandboxer-test
TEST_USER=sandboxer-test
OWN_DOCKER=unix://$STATE/docker.sock
OWN_PODMAN=unix://$STATE/podman.sock
STARTED_ENGINES=

# Podman serves Docker's API, so one client does for both.
answers() { DOCKER_HOST=$1 docker version >/dev/null 2>&1; }

make_state_directory() {
    [[ -e $STATE ]] || as_root mkdir -m 755 "$STATE"
    # Anyone can create a name in /var/tmp, and root is about to trust what is under this one.
    [[ $(stat -c '%u %F' "$STATE") == '0 directory' ]] || die "$STATE is not root's directory; remove it"
}

make_test_user() {
    make_state_directory
    id "$TEST_USER" >/dev/null 2>&1 ||
        as_root useradd --user-group --no-create-home --home-dir "$STATE/home" \
            --shell /usr/sbin/nologin "$TEST_USER"
}

# process_identity PID: an id is used again after its process has ended, but not with the same start time.
process_identity() {
    local fields
    read -ra fields < <(sed 's/.*) //' "/proc/$1/stat" 2>/dev/null) && [[ ${fields[0]} != Z ]] &&
        echo "$(</proc/sys/kernel/random/boot_id) $1 ${fields[19]}"
}

# detach NAME COMMAND...: runs it as root, with its id in $STATE/NAME.pid and its output in $STATE/NAME.log.
detach() {
    local base=$STATE/$1 pid
    shift
    # shellcheck disable=SC2016
    pid=$(as_root setsid --fork sh -c 'echo $$; cd "${0%/*}"; exec "$@" </dev/null >"$0.log" 2>&1' "$base" "$@")
    echo "$pid" | as_root tee "$base.pid" >/dev/null
    { process_identity "$pid" || true; } | as_root tee "$base.identity" >/dev/null
}

is_running() {
    [[ -s $STATE/$1.identity && $(process_identity "$(<"$STATE/$1.pid")") == "$(<"$STATE/$1.identity")" ]]
}

# start_engine NAME COMMAND...: runs it as root, detached, until $STATE/NAME.sock answers.
start_engine() {
    local name=$1 deadline=$((SECONDS + 60))
    shift
    say "Starting $name in $STATE"
    as_root rm -f "$STATE/$name.sock"
    detach "$name" "$@"
    STARTED_ENGINES="$name $STARTED_ENGINES"
    until [[ -S $STATE/$name.sock ]] && as_root chown "$EUID" "$STATE/$name.sock" &&
        answers "unix://$STATE/$name.sock"; do
        sleep 0.5
        if ((SECONDS > deadline)) || ! is_running "$name"; then
            as_root tail -n 20 "$STATE/$name.log" >&2
            die "$name did not start; its log is $STATE/$name.log"
        fi
    done
}

stop_engines() {
    local name mount deadline=$((SECONDS + 60))
    for name in "$@"; do
        is_running "$name" || continue
        say "Stopping $name"
        as_root kill "$(<"$STATE/$name.pid")"
        while is_running "$name" && ((SECONDS < deadline)); do sleep 0.2; done
        # Each engine leaves one mount behind, which would keep its directory from being removed.
        for mount in "$STATE/$name/overlay" "$STATE/$name-run/netns/default"; do
            if grep -qF " $mount " /proc/mounts; then as_root umount "$mount" || true; fi
        done
    done
}

stop_started_engines() {
    # shellcheck disable=SC2086
    stop_engines $STARTED_ENGINES
}

# Exports DOCKER_HOST if an engine answers: the user's, or one left by `scripts/engines start`.
find_docker() {
    local host
    have docker || return 1
    for host in "${DOCKER_HOST:-$(docker context inspect --format '{{.Endpoints.docker.Host}}')}" "$OWN_DOCKER"; do
        if answers "$host"; then
            export DOCKER_HOST=$host
            return
        fi
    done
    return 1
}

start_docker() {
    # Without a bridge of its own, dockerd deletes docker0, which would cut off another engine's containers.
    [[ ! -e /sys/class/net/docker0 ]] ||
        die "Docker is set up here but does not answer; start it, or join the docker group"
    make_test_user
    as_root tee "$STATE/docker.json" >/dev/null <<JSON
{"runtimes": {"runsc": {"path": "$STATE/runsc", "runtimeArgs": ["--network=none", "--ignore-cgroups"]}}}
JSON
    start_engine docker dockerd --config-file "$STATE/docker.json" --host "$OWN_DOCKER" --group "$TEST_USER" \
        --data-root "$STATE/docker" --exec-root "$STATE/docker-run" --pidfile "$STATE/docker-run.pid" \
        --bridge=none --iptables=false --ip-forward=false --ip-masq=false
    export DOCKER_HOST=$OWN_DOCKER
}

ensure_docker() {
    find_docker && return
    [[ $OSTYPE == linux* ]] || die "no Docker engine answers; start one"
    require dockerd:docker.io
    # Debian 13 packages the client apart.
    require docker:docker-cli
    # Under systemd, installing the package has started it.
    find_docker || start_docker
}

ensure_podman() {
    export SANDBOXER_TEST_PODMAN_HOST=${SANDBOXER_TEST_PODMAN_HOST:-$OWN_PODMAN}
    answers "$SANDBOXER_TEST_PODMAN_HOST" && return
    [[ $SANDBOXER_TEST_PODMAN_HOST == "$OWN_PODMAN" ]] || die "nothing answers at $SANDBOXER_TEST_PODMAN_HOST"
    require podman runc
    make_state_directory
    # Podman's default limits are above the hard limits of a host without CAP_SYS_RESOURCE.
    as_root tee "$STATE/containers.conf" >/dev/null <<TOML
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
TOML
    start_engine podman env "CONTAINERS_CONF=$STATE/containers.conf" podman \
        --root "$STATE/podman" --runroot "$STATE/podman-run" --tmpdir "$STATE/podman-tmp" \
        --runtime runc --cgroup-manager cgroupfs --events-backend none system service --time 0 "$OWN_PODMAN"
}

# sandboxer refuses some releases unless directfs is off, and older ones don't know the flag.
install_gvisor() {
    local flag=
    require runsc
    [[ $(runsc flags 2>&1) != *directfs* ]] || flag=--directfs=false
    printf '#!/bin/sh\nexec runsc %s "$@"\n' "$flag" | as_root tee "$STATE/runsc" >/dev/null
    as_root chmod 755 "$STATE/runsc"
}

ensure_gvisor() {
    export SANDBOXER_TEST_GVISOR_RUNTIME=${SANDBOXER_TEST_GVISOR_RUNTIME:-runsc}
    [[ $DOCKER_HOST != "$OWN_DOCKER" ]] || install_gvisor
    [[ $(docker info --format '{{json .Runtimes}}') == *"\"$SANDBOXER_TEST_GVISOR_RUNTIME\":"* ]] ||
        die "the engine at $DOCKER_HOST has no runtime $SANDBOXER_TEST_GVISOR_RUNTIME; add it," \
            "or set SANDBOXER_TEST_BACKENDS to a list without gvisor"
}

default_backends() {
    if [[ $OSTYPE != linux* ]]; then
        echo docker
    elif [[ -n ${CI:-} || $DOCKER_HOST == "$OWN_DOCKER" ]]; then
        echo bubblewrap,docker,podman,gvisor
    else
        echo bubblewrap,docker
    fi
}

wants() { [[ ,$SANDBOXER_TEST_BACKENDS, == *,$1,* ]]; }

wants_docker() { wants docker || wants podman || wants gvisor; }

# Brings up what SANDBOXER_TEST_BACKENDS lists, and exports the variables that the tests read.
ensure_engines() {
    if [[ -z ${SANDBOXER_TEST_BACKENDS:-} ]] || wants_docker; then ensure_docker; fi
    export SANDBOXER_TEST_BACKENDS=${SANDBOXER_TEST_BACKENDS:-$(default_backends)}
    if wants bubblewrap; then require bwrap:bubblewrap; fi
    if wants podman; then ensure_podman; fi
    if wants gvisor; then ensure_gvisor; fi
}
