# Source this from the root of the checkout. It installs pinned tools under .tools/ and puts them on PATH.

tools="$PWD/.tools"
npm_packages="@bufbuild/buf@1.76.0 mingo@7.2.7"
grpcurl_version=1.9.3

# provide DIRECTORY VERSIONS INSTALLER: runs INSTALLER unless those versions are already there.
provide() {
    [ "$(cat "$tools/$1.versions" 2>/dev/null)" = "$2" ] && return
    echo "installing $2" >&2
    mkdir -p "$tools"
    rm -rf "${tools:?}/$1" "$tools/$1.versions"
    "$3" "$tools/$1" >&2 && echo "$2" >"$tools/$1.versions"
}

install_npm_packages() {
    command -v npm >/dev/null || { echo "The tests need Node.js 20 or newer, with npm."; return 1; }
    # shellcheck disable=SC2086
    npm install --prefix "$1" --no-audit --no-fund --no-package-lock --ignore-scripts $npm_packages
}

install_grpcurl() {
    if command -v micromamba >/dev/null; then
        micromamba create --yes --quiet --prefix "$1" --channel conda-forge "grpcurl=$grpcurl_version"
    else
        platform="$(uname -s | sed 's/Linux/linux/; s/Darwin/osx/')_$(uname -m | sed 's/aarch64/arm64/')"
        release="https://github.com/fullstorydev/grpcurl/releases/download/v$grpcurl_version"
        mkdir -p "$1/bin" &&
            curl --fail --silent --show-error --location "$release/grpcurl_${grpcurl_version}_$platform.tar.gz" |
            tar -xz -C "$1/bin" grpcurl
    fi
}

provide node "$npm_packages" install_npm_packages
provide grpcurl "grpcurl $grpcurl_version" install_grpcurl
. tests/postgres-tools.sh

export PATH="$tools/node/node_modules/.bin:$tools/grpcurl/bin:$PATH"
export NODE_PATH="$tools/node/node_modules"
