# shellcheck shell=bash
#
# The programs that benchmarks compare with, for scripts/bench to source after tools.sh.
#
#   duckdb_provide     Installs DuckDB and its extension for PostgreSQL from PyPI, and exports
#                      BRAIDWAY_BENCH_DUCKDB: a program that runs Python with them.
#   pgloader_provide   Finds pgloader or unpacks Debian's, and exports BRAIDWAY_BENCH_PGLOADER.
#
# They are installed under target/, so they need no root and change nothing else. A program that is
# already named in its variable is used.

: "${tools_folder:?source tools.sh first}"
duckdb_version=1.5.5

duckdb_install() (
    local folder=$1 work
    command -v python3 >/dev/null && mkdir -p "$tools_folder" || exit
    echo "Installing DuckDB $duckdb_version into $folder." >&2
    work=$(mktemp -d "$folder.XXXXXX") || exit
    trap 'rm -rf "$work"' EXIT
    PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check \
        --only-binary :all: --no-compile --target "$work/packages" \
        "duckdb==$duckdb_version" "duckdb-extension-postgres-scanner==$duckdb_version" >&2 || exit
    cat >"$work/python" <<'SCRIPT'
#!/bin/sh
PYTHONPATH=$(dirname "$0")/packages exec python3 -s "$@"
SCRIPT
    chmod 755 "$work" "$work/python" && rm -rf "$folder" && mv "$work" "$folder"
)

duckdb_provide() {
    local folder=$tools_folder/duckdb-$duckdb_version
    export BRAIDWAY_BENCH_DUCKDB=${BRAIDWAY_BENCH_DUCKDB:-$folder/python}
    "$BRAIDWAY_BENCH_DUCKDB" -c 'import duckdb' 2>/dev/null ||
        { duckdb_install "$folder" && BRAIDWAY_BENCH_DUCKDB=$folder/python; } ||
        postgres_fail "DuckDB could not be installed; install Python 3 with pip" \
            "(apt-get install python3-pip)"
}

pgloader_find() {
    local program
    for program in "${BRAIDWAY_BENCH_PGLOADER:-}" {,"$tools_folder/pgloader/"}pgloader; do
        "$program" --version &>/dev/null || continue
        export BRAIDWAY_BENCH_PGLOADER=$program
        return
    done
    return 1
}

pgloader_install() {
    local folder=$tools_folder/pgloader
    tools_unpack "$folder" "" pgloader || return
    cat >"$folder/pgloader" <<'SCRIPT'
#!/bin/sh
root=$(dirname "$0")
LD_LIBRARY_PATH=$(echo "$root"/usr/lib/*-linux-gnu) exec "$root/usr/bin/pgloader" "$@"
SCRIPT
    chmod +x "$folder/pgloader"
}

pgloader_provide() {
    pgloader_find || { pgloader_install && pgloader_find; } ||
        postgres_fail "pgloader is missing and could not be installed; install it" \
            "(apt-get install pgloader) or name it in BRAIDWAY_BENCH_PGLOADER"
}
