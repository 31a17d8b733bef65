#!/bin/sh
# Put Node 22 or later, which the official conformance suite needs, at DIRECTORY/bin/node.
set -eu
directory=$1

if node -e 'process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)' 2>/dev/null; then
    mkdir -p "$directory/bin"
    ln -sf "$(command -v node)" "$directory/bin/node"
elif command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$directory" --override-channels --channel conda-forge nodejs=22
elif command -v npm >/dev/null && [ "$(uname)" = Linux ]; then
    # The last resort, as the Node project does not publish it. Unlike the package `node`, it needs no install script.
    npm install --global --prefix "$directory" --ignore-scripts "node-linux-$(node -p process.arch)@22.24.0"
else
    echo "The system tests need Node 22 or later: install it, or micromamba." >&2
    exit 1
fi
