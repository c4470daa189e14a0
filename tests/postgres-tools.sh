# Source this from the root of the checkout. It sets TELHA_TEST_POSTGRES_BIN, unless that is set already,
# to PostgreSQL with pgvector from conda-forge or, without micromamba, to the system's PostgreSQL.

find_postgres() {
    version=18.6
    prefix="$PWD/.tools/postgres-$version"
    # Under root the programs run as nobody, who may have no way into the checkout.
    if [ "$(id -u)" = 0 ] && ! setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups ls -d "$PWD/." >/dev/null 2>&1; then
        prefix="/var/cache/telha-tests/postgres-$version"
    fi
    if [ ! -e "$prefix/installed" ] && command -v micromamba >/dev/null; then
        echo "installing postgresql $version" >&2
        rm -rf "$prefix"
        micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "postgresql=$version" pgvector >&2 &&
            touch "$prefix/installed" || return
    fi
    for bin in "$prefix/bin" "$(pg_config --bindir 2>/dev/null)" /usr/lib/postgresql/*/bin; do
        [ -x "$bin/initdb" ] && echo "$bin" && return
    done
    echo "This needs PostgreSQL. Install it (on Debian: apt-get install postgresql), or micromamba." >&2
    return 1
}

TELHA_TEST_POSTGRES_BIN=${TELHA_TEST_POSTGRES_BIN:-$(find_postgres)}
export TELHA_TEST_POSTGRES_BIN
