# shellcheck shell=bash
#
# A throwaway PostgreSQL cluster, for bash scripts to source.
#
#   postgres_start [SERVER OPTION]...   Starts it, for example with `-c fsync=off`. Exports its URL
#                                       as BRAIDWAY_TEST_POSTGRES, and sets $postgres_bin to the
#                                       folder of its programs.
#   postgres_stop                       Stops and removes it. postgres_start makes this the EXIT
#                                       trap, so a script that sets its own must call it there.
#
# BRAIDWAY_POSTGRES chooses the server: `newest` for conda-forge's newest at the time of its first
# use, which micromamba installs, or a folder that holds the programs. Unset, it is the system's.
#
# Sourcing this file unsets DATABASE_URL and every PG* variable, so that nothing the script runs can
# be steered to a real database.

unset DATABASE_URL BRAIDWAY_TEST_POSTGRES "${!PG@}"

postgres_conda="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/target/postgresql"
# Under root the server runs as another user, who may not be able to enter this checkout.
((EUID != 0)) || postgres_conda=/var/cache/braidway/postgresql
postgres_bin=
postgres_folder=
postgres_user=

postgres_fail() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

# Folders that may hold the server programs, best first.
postgres_candidates() {
    local program
    case ${BRAIDWAY_POSTGRES:-} in
    newest) printf '%s\n' "$postgres_conda/bin" && return ;;
    ?*) printf '%s\n' "$BRAIDWAY_POSTGRES" && return ;;
    esac
    if program=$(command -v pg_ctl); then dirname "$program"; fi
    pg_config --bindir 2>/dev/null || true
    printf '%s\n' /usr/lib/postgresql/*/bin | sort -t/ -k5,5nr
    printf '%s\n' {/opt/homebrew,/usr/local,/home/linuxbrew/.linuxbrew}/opt/postgresql*/bin | sort -r
    printf '%s\n' "$postgres_conda/bin"
}

# Client-only packages bring some of these programs, so look for all three.
postgres_find() {
    local folder
    while IFS= read -r folder; do
        if [[ -x $folder/initdb && -x $folder/pg_ctl && -x $folder/postgres ]]; then
            postgres_bin=$(cd "$folder" && pwd)
            return
        fi
    done <<<"$(postgres_candidates)"
    return 1
}

postgres_install_debian() {
    command -v apt-get >/dev/null || return
    local as_root=(env)
    if ((EUID != 0)); then
        command -v sudo >/dev/null || return
        # Without a terminal, nobody could type a password.
        [[ -t 0 ]] || sudo -n true 2>/dev/null || return
        as_root=(sudo env)
    fi
    echo "Installing PostgreSQL with apt-get." >&2
    # Left alone, the package would also create a permanent cluster and start it at every boot.
    # shellcheck disable=SC2016
    "${as_root[@]}" DEBIAN_FRONTEND=noninteractive bash -ec '
        settings=/etc/postgresql-common/createcluster.d
        trap "rm -f $settings/braidway.conf" EXIT
        mkdir -p $settings
        echo "create_main_cluster = false" >$settings/braidway.conf
        apt-get update -qq || true
        apt-get install -qq -y --no-install-recommends postgresql
    ' >&2
}

postgres_install_conda() {
    command -v micromamba >/dev/null || return
    echo "Installing PostgreSQL from conda-forge into $postgres_conda." >&2
    micromamba create -q -y -p "$postgres_conda" --override-channels -c conda-forge postgresql >&2
}

# Runs a command as the owner of the cluster. The server refuses to run as root.
postgres_run() (
    cd / || exit
    if [[ -z $postgres_user ]]; then
        exec env LC_ALL=C "$@"
    elif command -v setpriv >/dev/null; then
        exec setpriv --reuid "$postgres_user" --regid "$(id -g "$postgres_user")" --clear-groups \
            env LC_ALL=C "$@"
    else
        exec sudo -u "$postgres_user" env LC_ALL=C "$@"
    fi
)

# Makes the cluster in $postgres_folder/data, with $1 as the only way in.
postgres_create() {
    local data=$postgres_folder/data secret=$postgres_folder/password log=$postgres_folder/log
    (umask 077 && mkdir "$data" && printf '%s\n' "$1" >"$secret" && : >"$log") || exit
    if ((EUID == 0)); then
        postgres_user=nobody
        if id postgres &>/dev/null; then postgres_user=postgres; fi
        chown "$postgres_user" "$data" "$secret" && chmod 711 "$postgres_folder" || exit
        postgres_run test -x "$postgres_bin/postgres" ||
            postgres_fail "user $postgres_user cannot run $postgres_bin/postgres;" \
                "open the folders above it to that user, or run this as someone other than root"
        postgres_run test -w "$data" ||
            postgres_fail "user $postgres_user cannot reach $data; set TMPDIR to a folder it can enter"
    fi
    # SCRAM would cost an unoptimised client most of a test's time, and this is only on loopback.
    postgres_run "$postgres_bin/initdb" --pgdata "$data" --username postgres --pwfile "$secret" \
        --auth password --encoding UTF8 --locale C --no-sync >"$log" 2>&1 ||
        postgres_fail "initdb failed:"$'\n'"$(cat "$log")"
    rm -f "$secret"
}

postgres_provide() {
    postgres_find && return
    case ${BRAIDWAY_POSTGRES:-} in
    newest)
        { postgres_install_conda && postgres_find; } ||
            postgres_fail "conda-forge's PostgreSQL could not be installed; put micromamba on PATH," \
                "or set BRAIDWAY_POSTGRES to the folder of another server's programs"
        ;;
    ?*)
        postgres_fail "BRAIDWAY_POSTGRES is $BRAIDWAY_POSTGRES; set it to \`newest\`, or to a" \
            "folder that holds initdb, pg_ctl and postgres"
        ;;
    *)
        { postgres_install_debian && postgres_find; } ||
            { postgres_install_conda && postgres_find; } ||
            postgres_fail "PostgreSQL's server programs (initdb, pg_ctl, postgres) are missing and" \
                "could not be installed; install them (apt-get install postgresql, brew install" \
                "postgresql) or put their folder on PATH"
        ;;
    esac
}

postgres_start() {
    postgres_provide
    echo "Starting $("$postgres_bin/postgres" --version)." >&2

    # bash runs the EXIT trap for TERM and HUP too. Ctrl-C needs its own trap, or the script would
    # go on after a child that handles it.
    trap postgres_stop EXIT
    trap 'exit 130' INT
    postgres_folder=$(mktemp -d "${TMPDIR:-/tmp}/braidway-postgres.XXXXXX") || exit
    postgres_folder=$(cd "$postgres_folder" && pwd)

    local password port options log=$postgres_folder/log
    password=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
    postgres_create "$password"

    # Only binding a port proves it free. These lie below the range for outgoing connections.
    for _ in {1..20}; do
        port=$((20000 + RANDOM % 12000))
        printf -v options '%q ' -p "$port" -c listen_addresses=127.0.0.1 \
            -c unix_socket_directories= -c max_connections=400 "$@"
        if postgres_run "$postgres_bin/pg_ctl" start --pgdata "$postgres_folder/data" --wait \
            --timeout 120 --options "$options" </dev/null >"$log" 2>&1; then
            export BRAIDWAY_TEST_POSTGRES="postgres://postgres:$password@127.0.0.1:$port/postgres"
            return
        fi
        grep -q 'could not bind' "$log" || break
    done
    postgres_fail "PostgreSQL did not start:"$'\n'"$(cat "$log")"
}

postgres_stop() {
    [[ -n $postgres_folder ]] || return 0
    (
        # A second Ctrl-C must not leave half of it behind.
        trap '' INT
        if [[ -f $postgres_folder/data/postmaster.pid ]]; then
            postgres_run "$postgres_bin/pg_ctl" stop --pgdata "$postgres_folder/data" \
                --mode immediate --wait --silent || true
        fi
        rm -rf "$postgres_folder"
    )
    postgres_folder=
    unset BRAIDWAY_TEST_POSTGRES
}
