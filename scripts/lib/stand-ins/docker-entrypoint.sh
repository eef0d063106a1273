#!/bin/sh
set -eu
as_postgres='setpriv --reuid postgres --regid postgres --init-groups'
install -d -m 700 -o postgres -g postgres "$PGDATA"
if [ ! -s "$PGDATA/PG_VERSION" ]; then
    echo "$POSTGRES_PASSWORD" >/tmp/password
    $as_postgres initdb --no-sync --encoding UTF8 --username "$POSTGRES_USER" --pwfile /tmp/password --auth trust
    rm /tmp/password
    echo "host all all all scram-sha-256" >>"$PGDATA/pg_hba.conf"
    echo "listen_addresses = '*'" >>"$PGDATA/postgresql.conf"
    echo "CREATE DATABASE $POSTGRES_USER" | $as_postgres postgres --single postgres
fi
exec $as_postgres "$@"
