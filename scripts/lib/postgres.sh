# shellcheck shell=bash
# Finds or starts the PostgreSQL that the store's tests run on. Needs host.sh and engines.sh.

# Debian keeps the server's programs off PATH.
postgres_programs() {
    local initdb
    initdb=$(command -v initdb || printf '%s\n' /usr/lib/postgresql/*/bin/initdb | sort -V | tail -n 1)
    [[ -x $initdb ]] && dirname "$(realpath "$initdb")"
}

start_postgres() {
    local programs=$1 data=$STATE/postgres deadline=$((SECONDS + 60))
    local as_user=(setpriv --reuid "$TEST_USER" --regid "$TEST_USER" --clear-groups env --chdir / LC_ALL=C)
    say "Starting postgres in $STATE"
    make_test_user
    as_root rm -rf "$data"
    # It has no port and no password: only the caller and the test user can enter its socket's folder.
    as_root install -d -m 770 -o "$EUID" -g "$TEST_USER" "$data"
    quietly as_root "${as_user[@]}" "$programs/initdb" --no-sync --auth trust --username postgres \
        --encoding UTF8 --pgdata "$data/data"
    detach postgres "${as_user[@]}" "$programs/postgres" -D "$data/data" -k "$data" -c listen_addresses= \
        -c fsync=off -c max_connections=300
    STARTED_ENGINES="postgres $STARTED_ENGINES"
    until "$programs/pg_isready" --quiet --host "$data" --username postgres; do
        ((SECONDS < deadline)) || die "postgres did not start; its log is $data.log"
        sleep 0.2
    done
}

# Exports SANDBOXER_TEST_POSTGRES_URL, unless it is set.
ensure_postgres() {
    [[ -z ${SANDBOXER_TEST_POSTGRES_URL:-} && $OSTYPE == linux* ]] || return 0
    postgres_programs >/dev/null || install_packages postgresql
    is_running postgres || start_postgres "$(postgres_programs)"
    export SANDBOXER_TEST_POSTGRES_URL="postgresql://postgres@/postgres?host=$STATE/postgres"
}
