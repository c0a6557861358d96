# shellcheck shell=bash
# Sourced by run and test: makes or updates the environment, and puts it first on PATH.

project=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${TRAINREADY_VENV:-$project/.venv}
venv=${venv/#\~/$HOME}
[[ $venv == /* ]] || venv=$PWD/$venv

find_python() {
    local candidate
    for candidate in ${TRAINREADY_PYTHON:-python3 python3.13 python3.12 python3.11 python}; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "Error: trainready needs Python 3.11 or later. Install it, or name it in TRAINREADY_PYTHON." >&2
    return 1
}

# use_environment dev | use_environment run [ARGUMENTS OF SNAKEMAKE]
use_environment() {
    local python
    python=$(find_python)
    "$python" "$project/scripts/install.py" "$venv" "$@"
    export VIRTUAL_ENV=$venv PATH=$venv/bin:$PATH
}
