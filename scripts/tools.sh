# shellcheck shell=bash
#
# The programs that tests need beside PostgreSQL, for bash scripts to source after postgres.sh.
#
#   pgbouncer_provide   Finds or installs PgBouncer 1.21 or newer, and exports its path as
#                       BRAIDWAY_TEST_PGBOUNCER. One that is already named there is used.
#   faketime_provide    Likewise for libfaketime's library, and BRAIDWAY_TEST_FAKETIME.
#   chromium_provide    Likewise for ChromeDriver, and BRAIDWAY_TEST_CHROMEDRIVER. It finds the
#                       browser itself, unless BRAIDWAY_TEST_CHROMIUM names one.
#   minio_provide       Likewise for MinIO's server, and BRAIDWAY_TEST_MINIO.
#
# They unpack Debian's packages, or conda-forge's, under target/, so they need no root.

tools_folder="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/target/tools"

# tools_unpack FOLDER RELEASE PACKAGE...
# With an empty RELEASE, it takes the system's own packages, and what else they need that it lacks.
tools_unpack() (
    local folder=$1 release=$2 keys=/usr/share/keyrings/debian-archive-keyring.gpg mirror work
    shift 2
    command -v apt-get >/dev/null && mkdir -p "$tools_folder" || exit
    echo "Unpacking $1${release:+ from Debian $release} into $folder." >&2
    work=$(mktemp -d "$tools_folder/unpacking.XXXXXX") || exit
    trap 'rm -rf "$work"' EXIT
    cd "$work" && mkdir -p lists/partial partial none || exit
    local apt=(apt-get -qq -o "Dir::Cache=$work" -o "Dir::State::Lists=$work/lists")
    local fetch=(install --download-only --reinstall --no-install-recommends
        -o "Dir::Cache::Archives=$work" -o Debug::NoLocking=true "$@")
    if [[ -n $release ]]; then
        # shellcheck disable=SC2016
        mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$')
        [[ -n $mirror && -f $keys ]] || exit
        echo "deb [signed-by=$keys] $mirror $release main" >sources.list
        apt+=(-o "Dir::Etc::SourceList=$work/sources.list" -o "Dir::Etc::SourceParts=$work/none")
        fetch=(download "${@/%//$release}")
    fi
    "${apt[@]}" update >&2 && "${apt[@]}" "${fetch[@]}" >&2 || exit
    for package in *.deb; do dpkg-deb --extract "$package" root || exit; done
    rm -rf "$folder" && mv root "$folder"
)

# Earlier versions do not carry prepared statements.
pgbouncer_find() {
    local program version
    for program in "${BRAIDWAY_TEST_PGBOUNCER:-}" {,/usr/sbin/,"$tools_folder/pgbouncer/"}pgbouncer; do
        version=$("$program" --version 2>/dev/null) || continue
        if [[ $version =~ ^PgBouncer\ ([0-9]+)\.([0-9]+) ]] &&
            ((BASH_REMATCH[1] > 1 || BASH_REMATCH[2] >= 21)); then
            export BRAIDWAY_TEST_PGBOUNCER=$program
            return
        fi
    done
    return 1
}

# Debian 12 has only 1.18, so this takes Debian 13's, with the newer libraries that it needs.
pgbouncer_install() {
    local folder=$tools_folder/pgbouncer
    tools_unpack "$folder" trixie pgbouncer libc6 libcares2 libevent-2.1-7t64 libssl3t64 || return
    cat >"$folder/pgbouncer" <<'SCRIPT'
#!/bin/sh
root=$(dirname "$0")
libraries=$(echo "$root"/usr/lib/*-linux-gnu)
exec "$libraries"/ld-linux-*.so.? --library-path "$libraries" "$root/usr/sbin/pgbouncer" "$@"
SCRIPT
    chmod +x "$folder/pgbouncer"
}

pgbouncer_provide() {
    pgbouncer_find || { pgbouncer_install && pgbouncer_find; } ||
        postgres_fail "PgBouncer 1.21 or newer is missing and could not be installed; install it" \
            "(apt-get install pgbouncer, brew install pgbouncer) or name it in BRAIDWAY_TEST_PGBOUNCER"
}

faketime_find() {
    local library
    for library in "${BRAIDWAY_TEST_FAKETIME:-}" \
        {,"$tools_folder/faketime"}/usr/lib/*/faketime/libfaketimeMT.so.1; do
        if [[ -f $library ]]; then
            export BRAIDWAY_TEST_FAKETIME=$library
            return
        fi
    done
    return 1
}

# It is loaded into the system's own programs, so it comes from the system's own release.
faketime_install() {
    local release
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release 2>/dev/null) || return
    tools_unpack "$tools_folder/faketime" "$release" libfaketime
}

faketime_provide() {
    faketime_find || { faketime_install && faketime_find; } ||
        postgres_fail "libfaketime is missing and could not be installed; install it" \
            "(apt-get install libfaketime) or name its library in BRAIDWAY_TEST_FAKETIME"
}

chromium_find() {
    local program
    for program in "${BRAIDWAY_TEST_CHROMEDRIVER:-}" {,"$tools_folder/chromium/"}chromedriver; do
        "$program" --version &>/dev/null || continue
        export BRAIDWAY_TEST_CHROMEDRIVER=$program
        if [[ $program == "$tools_folder"/* ]]; then
            export BRAIDWAY_TEST_CHROMIUM=$tools_folder/chromium/usr/lib/chromium/chromium
        fi
        return
    done
    return 1
}

# The browser inherits its libraries and its font from the driver's environment.
chromium_install() {
    local folder=$tools_folder/chromium
    tools_unpack "$folder" "" chromium chromium-common chromium-driver fonts-dejavu-core || return
    echo '<fontconfig><dir prefix="relative">usr/share/fonts</dir></fontconfig>' >"$folder/fonts.conf"
    cat >"$folder/chromedriver" <<'SCRIPT'
#!/bin/sh
root=$(dirname "$0")
LD_LIBRARY_PATH=$(printf %s: "$root"/lib/*-linux-gnu "$root"/usr/lib/*-linux-gnu \
    "$root"/usr/lib/*-linux-gnu/pulseaudio)$root/usr/lib/chromium
export LD_LIBRARY_PATH FONTCONFIG_FILE="$root/fonts.conf"
exec "$root/usr/bin/chromedriver" "$@"
SCRIPT
    chmod +x "$folder/chromedriver"
}

chromium_provide() {
    chromium_find || { chromium_install && chromium_find; } ||
        postgres_fail "ChromeDriver is missing and could not be installed; install it with Chromium" \
            "(apt-get install chromium-driver) or name it in BRAIDWAY_TEST_CHROMEDRIVER"
}

minio_find() {
    local program
    for program in "${BRAIDWAY_TEST_MINIO:-}" "$tools_folder/minio/bin/minio" minio; do
        if command -v "$program" >/dev/null; then
            export BRAIDWAY_TEST_MINIO=$program
            return
        fi
    done
    return 1
}

# Debian has no MinIO.
minio_install() {
    command -v micromamba >/dev/null || return
    echo "Installing MinIO from conda-forge into $tools_folder/minio." >&2
    micromamba create -q -y -p "$tools_folder/minio" --override-channels -c conda-forge minio-server >&2
}

minio_provide() {
    minio_find || { minio_install && minio_find; } ||
        postgres_fail "MinIO is missing and could not be installed; put micromamba on PATH, or" \
            "install MinIO's server (brew install minio) or name it in BRAIDWAY_TEST_MINIO"
}
