#!/usr/bin/env bash
# Installs what the browser and Java tests need, on Debian. Run it with the project's environment
# active. Whatever is there already is left alone.
set -euo pipefail

PYSPARK=4.3.0
jars=${TICKLOFT_ARROW_JARS:-$HOME/.cache/tickloft-arrow-jars}

missing=()
command -v chromium >/dev/null || missing+=(chromium)
command -v firefox-esr >/dev/null || missing+=(firefox-esr)
command -v WebKitWebDriver >/dev/null || missing+=(webkit2gtk-driver)
command -v xvfb-run >/dev/null || missing+=(xvfb xauth)
command -v javac >/dev/null || missing+=(default-jdk-headless)
command -v npm >/dev/null || missing+=(npm)
if ((${#missing[@]})); then
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}"
fi

pip_install() {
    if command -v uv >/dev/null; then
        uv pip install --quiet "$@"
    else
        python -m pip install --quiet "$@"
    fi
}

# Spark ships Arrow's jars and all that they depend on, so the tests need no Maven repository.
if [ ! -d "$jars" ]; then
    mkdir -p "$(dirname "$jars")"
    work=$(mktemp -d "$jars.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    pip_install --no-deps --target "$work/spark" "pyspark==$PYSPARK"
    mkdir "$work/jars"
    for name in arrow-format arrow-vector arrow-memory flatbuffers-java slf4j-api commons-codec \
        netty-buffer netty-common jackson-annotations jackson-core-2 jackson-databind \
        jackson-datatype-jsr310; do
        cp "$work/spark/pyspark/jars/$name"*.jar "$work/jars"
    done
    mv "$work/jars" "$jars"
fi

example=$(dirname "$0")/../examples/javascript
[ -d "$example/node_modules" ] || npm install --prefix "$example" --silent --no-audit --no-fund --no-package-lock
