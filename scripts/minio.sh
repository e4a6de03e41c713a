# shellcheck shell=bash
#
# A throwaway MinIO server, for bash scripts to source after postgres.sh and tools.sh.
#
#   minio_start   Starts it on a free loopback port, with random keys. Exports its URL as
#                 BRAIDWAY_TEST_S3_ENDPOINT, and its keys as BRAIDWAY_TEST_S3_KEY and
#                 BRAIDWAY_TEST_S3_SECRET.
#   minio_stop    Stops and removes it. Call it in the EXIT trap.
#
# Sourcing this file unsets every AWS_*, AZURE_*, GOOGLE_* and MINIO_* variable, so that nothing the
# script runs can be steered to a real bucket.

unset "${!AWS_@}" "${!AZURE_@}" "${!GOOGLE_@}" "${!MINIO_@}" "${!BRAIDWAY_TEST_S3_@}"

minio_folder=
minio_pid=

minio_start() {
    minio_provide
    minio_folder=$(mktemp -d "${TMPDIR:-/tmp}/braidway-minio.XXXXXX") || exit
    local key secret log=$minio_folder/log
    key=$(od -An -N8 -tx1 /dev/urandom | tr -d ' \n')
    secret=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
    : >"$log"
    # On port 0 it takes a free one, and names it once it is ready.
    MINIO_ROOT_USER=$key MINIO_ROOT_PASSWORD=$secret MINIO_UPDATE=off MINIO_BROWSER=off \
        "$BRAIDWAY_TEST_MINIO" server --address 127.0.0.1:0 --certs-dir "$minio_folder/certs" \
        "$minio_folder/data" </dev/null >"$log" 2>&1 &
    minio_pid=$!
    for _ in {1..1200}; do
        if [[ $(<"$log") =~ API:\ (http://127\.0\.0\.1:[0-9]+) ]]; then
            export BRAIDWAY_TEST_S3_ENDPOINT=${BASH_REMATCH[1]}
            export BRAIDWAY_TEST_S3_KEY=$key BRAIDWAY_TEST_S3_SECRET=$secret
            return
        fi
        kill -0 "$minio_pid" 2>/dev/null || break
        sleep 0.1
    done
    postgres_fail "MinIO did not start:"$'\n'"$(cat "$log")"
}

minio_stop() {
    if [[ -n $minio_pid ]]; then
        { kill -KILL "$minio_pid" && wait "$minio_pid"; } 2>/dev/null || true
    fi
    [[ -z $minio_folder ]] || rm -rf "$minio_folder"
    minio_pid=
    minio_folder=
    unset "${!BRAIDWAY_TEST_S3_@}"
}
