# shellcheck shell=bash
#
# The Python packages that tests use as independent writers and readers of files, for bash scripts to
# source after postgres.sh.
#
#   python_provide   Finds or installs DuckDB, pyarrow, openpyxl and XlsxWriter, and exports
#                    BRAIDWAY_TEST_PYTHON: a program that runs Python with them. One that is already
#                    named there is used.
#
# They are installed from PyPI under target/, so they need no root and change nothing else.
# Connect to DuckDB with `autoinstall_known_extensions` and `autoload_known_extensions` off: the
# package has what Parquet and JSON need, and no test may reach the network.

python_folder="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/target/tools/python"
python_packages=(duckdb==1.5.5 pyarrow==27.0.0 openpyxl==3.1.5 XlsxWriter==3.3.7)

# Compiled packages work with only one version of Python.
python_wanted() {
    echo "$(python3 --version) ${python_packages[*]}"
}

python_find() {
    [[ -x ${BRAIDWAY_TEST_PYTHON:-} ]] && export BRAIDWAY_TEST_PYTHON && return
    [[ -f $python_folder/installed && $(<"$python_folder/installed") == "$(python_wanted)" ]] &&
        export BRAIDWAY_TEST_PYTHON=$python_folder/python
}

python_install() (
    local work
    command -v python3 >/dev/null && mkdir -p "${python_folder%/*}" || exit
    echo "Installing ${python_packages[*]} into $python_folder." >&2
    work=$(mktemp -d "$python_folder.XXXXXX") || exit
    trap 'rm -rf "$work"' EXIT
    PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check \
        --only-binary :all: --no-compile --target "$work/packages" "${python_packages[@]}" >&2 || exit
    cat >"$work/python" <<'SCRIPT'
#!/bin/sh
PYTHONPATH=$(dirname "$0")/packages exec python3 -s "$@"
SCRIPT
    chmod 755 "$work" "$work/python" && python_wanted >"$work/installed" || exit
    rm -rf "$python_folder" && mv "$work" "$python_folder"
)

python_provide() {
    python_find || { python_install && python_find; } ||
        postgres_fail "DuckDB, pyarrow, openpyxl and XlsxWriter could not be installed; install Python 3" \
            "with pip (apt-get install python3-pip), or name a Python that has them in BRAIDWAY_TEST_PYTHON"
}
