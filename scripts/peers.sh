# shellcheck shell=bash
#
# The programs that benchmarks compare with, for scripts/bench to source after tools.sh.
#
#   duckdb_provide     Installs DuckDB and its extension for PostgreSQL from PyPI, and exports
#                      BRAIDWAY_BENCH_DUCKDB: a program that runs Python with them.
#   bytewax_provide    Likewise for Bytewax, and BRAIDWAY_BENCH_BYTEWAX.
#   flink_provide      Likewise for PyFlink, and BRAIDWAY_BENCH_FLINK. It takes the system's Java, or
#                      installs conda-forge's and exports JAVA_HOME.
#   pgloader_provide   Finds pgloader or unpacks Debian's, and exports BRAIDWAY_BENCH_PGLOADER.
#
# They are installed under target/, so they need no root and change nothing else. A program that is
# already named in its variable is used.

: "${tools_folder:?source tools.sh first}"
bytewax_version=0.21.1
duckdb_version=1.5.5
flink_version=2.3.0

# pypi_install FOLDER ARGUMENT_OF_PIP...
pypi_install() (
    local folder=$1 work
    shift
    command -v python3 >/dev/null && mkdir -p "$tools_folder" || exit
    echo "Installing $1 into $folder." >&2
    work=$(mktemp -d "$folder.XXXXXX") || exit
    trap 'rm -rf "$work"' EXIT
    PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check \
        --no-compile --target "$work/packages" "$@" >&2 || exit
    cat >"$work/python" <<'SCRIPT'
#!/bin/sh
PYTHONPATH=$(dirname "$0")/packages exec python3 -s "$@"
SCRIPT
    chmod 755 "$work" "$work/python" && rm -rf "$folder" && mv "$work" "$folder"
)

# pypi_provide VARIABLE MODULE VERSION ARGUMENT_OF_PIP...
pypi_provide() {
    local variable=$1 module=$2 folder=$tools_folder/$2-$3
    shift 3
    export "$variable=${!variable:-$folder/python}"
    "${!variable}" -c "import $module" 2>/dev/null ||
        { pypi_install "$folder" "$@" && export "$variable=$folder/python"; } ||
        postgres_fail "$1 could not be installed; install a Python 3 that it supports, with pip" \
            "(apt-get install python3-pip)"
}

duckdb_provide() {
    pypi_provide BRAIDWAY_BENCH_DUCKDB duckdb "$duckdb_version" "duckdb==$duckdb_version" \
        "duckdb-extension-postgres-scanner==$duckdb_version" --only-binary :all:
}

bytewax_provide() {
    pypi_provide BRAIDWAY_BENCH_BYTEWAX bytewax "$bytewax_version" "bytewax==$bytewax_version" \
        --only-binary :all:
}

java_find() {
    local home=$tools_folder/java/lib/jvm
    "${JAVA_HOME:+$JAVA_HOME/bin/}java" -version &>/dev/null ||
        { [[ -x $home/bin/java ]] && export JAVA_HOME=$home; }
}

java_install() {
    command -v micromamba >/dev/null || return
    echo "Installing Java from conda-forge into $tools_folder/java." >&2
    micromamba create -q -y -p "$tools_folder/java" --override-channels -c conda-forge openjdk=17 >&2
}

# Flink's jars are published only as a source package, so this cannot insist on wheels.
flink_provide() {
    java_find || { java_install && java_find; } ||
        postgres_fail "Java is missing and could not be installed; put micromamba on PATH, or" \
            "install Java 17 (apt-get install default-jre-headless)"
    pypi_provide BRAIDWAY_BENCH_FLINK pyflink "$flink_version" "apache-flink==$flink_version" \
        "apache-flink-libraries==$flink_version" --prefer-binary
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
