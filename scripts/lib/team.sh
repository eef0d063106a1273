# shellcheck shell=bash
# Runs tests/team on the real compose.yaml. Needs host.sh, engines.sh and images.sh.
#
# Compose needs bridges and firewall rules, so it gets an engine of its own in a network namespace. That has
# no way out: the images are built on the usual engine and copied.

TEAM_DOCKER=unix://$STATE/team.sock
STAND_INS=$CHECKOUT/scripts/lib/stand-ins

# Sets COMPOSE to the program.
ensure_compose() {
    for COMPOSE in "$(command -v docker-compose)" {/usr/libexec/,/usr/lib/,~/.}docker/cli-plugins/docker-compose \
        "$VENV/compose/bin/docker-compose"; do
        # Version 1 can't wait for health checks.
        [[ $("$COMPOSE" up --help 2>/dev/null) != *--wait* ]] || return 0
    done
    have micromamba || die "install Docker Compose 2 or later"
    say "Installing Docker Compose in $VENV/compose"
    quietly micromamba create --yes --prefix "$VENV/compose" --override-channels --channel conda-forge docker-compose
}

build() { quietly docker build --force-rm --network host "$@"; }

build_server_image() (
    base=$(sed -n 's/^ARG BASE=//p' "$CHECKOUT/deploy/Dockerfile")
    if ! docker pull --quiet "$base" >/dev/null 2>&1; then
        say "No registry answers: making a stand-in for $base"
        base='sandboxer-test-python'
        context=$(mktemp -d)
        trap 'rm -rf "$context"' EXIT
        cp "$STAND_INS/python.Dockerfile" "$context/Dockerfile"
        cat "${SSL_CERT_FILE:-/dev/null}" >"$context/extra-ca.pem"
        index=${PIP_INDEX_URL:-$("$VENV/bin/pip" config get global.index-url 2>/dev/null || true)}
        build --build-arg "BASE=$TEST_IMAGE" --build-arg "INDEX=${index:-https://pypi.org/simple}" --tag $base "$context"
    fi
    build --build-arg "BASE=$base" --file "$CHECKOUT/deploy/Dockerfile" --tag sandboxer-test-server "$CHECKOUT"
)

build_database_image() {
    if docker pull --quiet "$1" >/dev/null 2>&1; then
        docker tag "$1" sandboxer-test-postgres
    else
        say "No registry answers: making a stand-in for $1"
        build --build-arg "BASE=$(base_image "$NODE_VERSION")" --file "$STAND_INS/postgres.Dockerfile" \
            --tag sandboxer-test-postgres "$STAND_INS"
    fi
}

start_team_engine() {
    require dockerd:docker.io ip:iproute2 iptables
    make_test_user
    stop_engines team
    echo '{}' | as_root tee "$STATE/team.json" >/dev/null
    # shellcheck disable=SC2016
    start_engine team unshare --net sh -c 'ip link set lo up && exec "$@"' - \
        dockerd --config-file "$STATE/team.json" --host "$TEAM_DOCKER" --group "$TEST_USER" \
        --data-root "$STATE/team" --exec-root "$STATE/team-run" --pidfile "$STATE/team-run.pid" \
        --containerd-namespace sandboxer-team
}

# copy_image NAME NAME_IN_THE_TEAM_ENGINE
copy_image() {
    DOCKER_HOST=$TEAM_DOCKER image_id "$(image_id "$1")" >/dev/null ||
        docker save "$1" | DOCKER_HOST=$TEAM_DOCKER quietly docker load
    docker --host "$TEAM_DOCKER" tag "$(image_id "$1")" "$2"
}

test_team() {
    local database builder failed=
    database=$(sed -n 's/^ *image: \(postgres:.*\)/\1/p' "$CHECKOUT/compose.yaml")
    ensure_compose
    start_team_engine
    say "Building the server's and the database's images"
    {
        build_database_image "$database"
        copy_image sandboxer-test-postgres "$database"
        copy_image "$TEST_IMAGE" "$("$VENV/bin/python" -c 'from sandboxer.sandbox.image import *; print(default_tag())')"
    } &
    builder=$!
    build_server_image &
    wait $! || failed=1
    wait $builder || failed=1
    [[ -z $failed ]] || die "the images could not be built"
    copy_image sandboxer-test-server sandboxer-server
    docker --host "$TEAM_DOCKER" image prune --force >/dev/null

    say "Testing compose.yaml"
    as_root nsenter --net --target "$(<"$STATE/team.pid")" setpriv --reuid $EUID --regid "$(id -g)" --init-groups \
        env "PATH=$PATH" "DOCKER_HOST=$TEAM_DOCKER" "SANDBOXER_TEST_COMPOSE=$COMPOSE" \
        "$VENV/bin/pytest" tests/team "$@"
}
