# Source this from the root of the checkout. It installs the pinned Python tools under .tools/python,
# with this package editable, and sets $python_bin to their directory.

python_bin="$PWD/.tools/python/bin"
python_pins="$(cat sdk/python/requirements-dev.txt sdk/python/pyproject.toml | cksum) $PWD"

if [ "$(cat .tools/python.versions 2>/dev/null)" != "$python_pins" ]; then
    echo "installing the Python tools" >&2
    [ -x "$python_bin/pip" ] || "${PYTHON:-python3}" -m venv .tools/python
    "$python_bin/pip" install --quiet --requirement sdk/python/requirements-dev.txt
    "$python_bin/pip" install --quiet --no-deps --no-build-isolation --editable sdk/python
    echo "$python_pins" >.tools/python.versions
fi
