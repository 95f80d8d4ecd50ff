#!/bin/sh
# Unpacks Laravel 13, and a PHP that is new enough for it, from Debian's unstable suite into a folder. Nothing is installed.
set -eu
target=$1
[ ! -x "$target/php" ] || exit 0
rm -rf "$target"
mkdir -p "$target/apt/lists/partial" "$target/apt/cache/archives/partial"
cd "$target"

mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | head -n 1)
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] ${mirror:?this needs Debian, after apt-get update} sid main" >apt/sources.list
touch apt/status
apt() {
    apt-get -qq -o Dir::Etc::SourceList="$target/apt/sources.list" -o Dir::Etc::SourceParts=/dev/null -o Debug::NoLocking=1 \
        -o Dir::State="$target/apt" -o Dir::State::status="$target/apt/status" -o Dir::Cache="$target/apt/cache" \
        -o APT::Sandbox::User="$(id -un)" "$@"
}
apt update
apt install --download-only --no-install-recommends --yes php-cli php-sqlite3 'php-laravel-framework=13.*'
for package in apt/cache/archives/*.deb; do
    dpkg-deb --extract "$package" .
done
rm -r apt

# Debian's autoloaders name the place where they would be installed.
grep -rlF /usr/share/php usr/share/php | xargs sed -i "s#/usr/share/php#$target/usr/share/php#g"
libraries=$(dirname "$target"/usr/lib/*/libc.so.6)
{
    echo "include_path = $target/usr/share/php"
    echo "extension_dir = $(dirname "$target"/usr/lib/php/*/pdo.so)"
    for extension in ctype dom iconv mbstring pdo pdo_sqlite posix tokenizer; do
        echo "extension = $extension"
    done
} >php.ini
# That PHP needs its own C library, so it is started by that library's loader.
cat >php <<END
#!/bin/sh
PHP_INI_SCAN_DIR= exec "$(echo "$libraries"/ld-linux*)" --library-path "$libraries" "$(echo "$target"/usr/bin/php?.?)" -c "$target/php.ini" "\$@"
END
chmod +x php
