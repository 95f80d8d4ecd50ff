#!/bin/sh
# Installs the real Redis and Laravel that the tests run against, if they are missing.
set -eu
packages="redis-server php-cli php-laravel-framework php-sqlite3 php-mbstring php-xml"

if command -v redis-server >/dev/null && php -r 'require "Illuminate/autoload.php"; new PDO("sqlite::memory:");' >/dev/null 2>&1; then
    exit 0
fi
if ! command -v apt-get >/dev/null; then
    echo "The tests need these Debian packages, or their like: $packages" >&2
    exit 1
fi
as_root=$([ "$(id -u)" = 0 ] || echo sudo)
$as_root apt-get update -qq
# shellcheck disable=SC2086
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages >/dev/null
