# Sourced by every step. Steps share one work folder outside the checkout, so a step that is run
# alone reuses what earlier ones built. Set CONVKIT_CI_DIR to choose it.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
work=${CONVKIT_CI_DIR:-${TMPDIR:-/tmp}/convkit-ci}
mkdir -p "$work"
cd "$root"
export MPLBACKEND=agg PIP_DISABLE_PIP_VERSION_CHECK=1
# Hundreds of processes import the same modules, some under an emulator. The first compiles them.
unset PYTHONDONTWRITEBYTECODE
# Meson uses ccache where it finds it, and most steps compile the same kernels.
export CCACHE_DIR=$work/ccache CCACHE_NOHASHDIR=1

# Enter the shared virtual environment, with convkit and the test extra installed.
use_environment() {
    [ -d "$work/venv" ] || python3 -m venv "$work/venv"
    . "$work/venv/bin/activate"
    [ -x "$work/venv/bin/convkit" ] || pip install -q ".[test]"
}

# Make an empty virtual environment in the folder $1, and enter it.
fresh_environment() {
    python3 -m venv --clear "$1"
    . "$1/bin/activate"
}

# Clone the committed project into $work/$1, and go there.
fresh_clone() {
    rm -rf "${work:?}/$1"
    git clone -q "$root" "$work/$1"
    cd "$work/$1"
}

# Install the requirements of these extras and dependency groups, without building convkit again.
install_requirements() {
    local listed=$work/requirements-$$.txt
    python - "$@" >"$listed" <<'PYTHON'
import sys, tomllib
with open("pyproject.toml", "rb") as file:
    project = tomllib.load(file)
lists = project["project"]["optional-dependencies"] | project["dependency-groups"]
print(*(line for name in sys.argv[1:] for line in lists[name]), sep="\n")
PYTHON
    pip install -q --no-compile -c "$root/.ci/constraints.txt" -r "$listed"
}

# The shared environment, with the other libraries and every tool.
use_full_environment() {
    use_environment
    [ -f "$work/venv/full" ] || install_requirements dev ci race docs test-cuda
    touch "$work/venv/full"
}

# need COMMAND PACKAGE...: install Debian packages if the command is missing.
need() {
    command -v "$1" >/dev/null && return
    shift
    flock "$work/apt" apt-get update -qq || echo "Some package lists did not update." >&2
    DEBIAN_FRONTEND=noninteractive flock "$work/apt" \
        apt-get install -qq -y --no-install-recommends "$@" >/dev/null
}

# build_variant NAME MESON_OPTION...: build convkit into $work/NAME/site, for PYTHONPATH.
build_variant() {
    local folder=$work/$1
    shift
    [ -d "$folder/build" ] || meson setup "$folder/build" "$root" --prefix "$folder" \
        -Dpython.platlibdir=site -Dpython.purelibdir=site -Dpython.bytecompile=-1 "$@" >/dev/null
    meson install -C "$folder/build" --quiet --tags runtime,python-runtime >"$folder/log" ||
        { tail -n 50 "$folder/log"; return 1; }
}

# expect_instruction_set NAME PYTHON...: that interpreter's convkit must choose these kernels.
expect_instruction_set() {
    "${@:2}" -P -c "from convkit._ext.core import runtime; print(runtime.instruction_set())" | grep -x "$1"
}

# The tests of the compiled kernels, which the variant builds and the emulators run.
kernel_tests=(tests/test_cpu_*.py)
