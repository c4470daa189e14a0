# Source this from the root of the checkout. It installs the specialists that the benchmark measures against under
# .tools/peers, from their Python wheels, and sets TELHA_BENCH_PYTHON to the Python that has them.

peer_packages="duckdb==2.0.1"

if [ "$(cat .tools/peers.versions 2>/dev/null)" != "$peer_packages $PWD" ]; then
    echo "installing $peer_packages" >&2
    "${PYTHON:-python3}" -m venv --clear .tools/peers
    # shellcheck disable=SC2086
    .tools/peers/bin/pip install --quiet --only-binary :all: $peer_packages >&2
    echo "$peer_packages $PWD" >.tools/peers.versions
fi
export TELHA_BENCH_PYTHON="$PWD/.tools/peers/bin/python"
