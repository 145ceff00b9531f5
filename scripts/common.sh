# Sourced by the other scripts: installing what is missing, building, and a scratch directory.
# shellcheck shell=bash

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

: "${PHP:=php}" "${CARGO_TARGET_DIR:=$PWD/target}"

# The release whose workers must be able to run beside this tree's.
released_commit=5c0328ca4b17784679872ca6fb8539fb3e6769ad

fail() {
    echo "$0: $*" >&2
    exit 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Installs those of the Debian packages that are missing.
need() {
    if ! command -v apt-get >/dev/null; then
        echo "Not Debian or Ubuntu, so assuming that you have the likes of: $*" >&2
        return
    fi
    local package missing=()
    for package; do
        [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} = 0 ] && return
    echo "Installing ${missing[*]}" >&2
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Builds for the PHP that $PHP and $PHP_CONFIG name. Arguments go to cargo.
build() {
    command -v cargo >/dev/null || fail "Rust is missing: see https://rustup.rs"
    if [ -z "${PHP_CONFIG:-}" ] && ! command -v php-config >/dev/null; then need php-cli php-dev; fi
    need gcc libc6-dev libclang-dev libssl-dev pkg-config
    PHP=$(command -v "$PHP") cargo build --release --locked --workspace "$@"
}

# Where `build_released` keeps the released extension for $PHP.
released_extension() {
    local version
    version=$("$PHP" -n -r 'echo PHP_VERSION, PHP_ZTS ? "-zts" : "", PHP_DEBUG ? "-debug" : "";')
    echo "${XDG_CACHE_HOME:-$HOME/.cache}/baton/released/$released_commit-php$version/libbaton.so"
}

# After `build`: builds the released extension from the repository's history, unless it is cached.
build_released() (
    extension=$(released_extension)
    [ -f "$extension" ] && return
    git cat-file -e "$released_commit^{commit}" 2>/dev/null ||
        fail "the tests need the released commit, $released_commit, which is not in this copy's history." \
            "Use a full clone, or run: git fetch --unshallow"
    echo "Building the released commit, ${released_commit:0:7}" >&2
    mkdir -p "${extension%/*}"
    work=$(mktemp -d "${extension%/*}/build.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    # Not `git archive`, which leaves the Rust out.
    GIT_INDEX_FILE=$work/index git read-tree "$released_commit"
    GIT_INDEX_FILE=$work/index git checkout-index --all --prefix="$work/source/"
    # Unoptimised, since only its behaviour matters.
    PHP=$(command -v "$PHP") cargo build --quiet --release --locked --package baton \
        --manifest-path "$work/source/Cargo.toml" --target-dir "$work/target" \
        --config=profile.release.{opt-level=0,lto=false,codegen-units=16}
    mv "$work/target/release/libbaton.so" "$extension"
)

# Makes $BATON_SCRATCH, and gives every PHP started from here the built extension, a lock table
# of its own and the built command. All are gone when the script ends.
isolate() {
    BATON_SCRATCH=$(mktemp -d -t baton.XXXXXX)
    BATON_SHM=$(mktemp -d /dev/shm/baton.XXXXXX)
    trap 'rm -rf "$BATON_SCRATCH" "$BATON_SHM"' EXIT
    chmod 755 "$BATON_SCRATCH" "$BATON_SHM"
    mkdir "$BATON_SCRATCH/ini" "$BATON_SCRATCH/bin"
    cp "$CARGO_TARGET_DIR/release/libbaton.so" "$BATON_SCRATCH"
    ln -s "$CARGO_TARGET_DIR/release/baton" "$BATON_SCRATCH/bin/baton"
    # PHP's own INI files, less any for an installed Baton.
    # shellcheck disable=SC2016
    "$PHP" -r 'foreach (array_filter(array_map("trim", explode(",", php_ini_scanned_files() ?: ""))) as $file) {
        str_contains($file, "baton") || copy($file, "$argv[1]/" . basename($file));
    }' "$BATON_SCRATCH/ini"
    printf 'extension=%s\nbaton.table=%s\n' "$BATON_SCRATCH/libbaton.so" "$BATON_SHM/table" >"$BATON_SCRATCH/ini/zz-baton.ini"
    export BATON_SCRATCH BATON_SHM PHP_INI_SCAN_DIR="$BATON_SCRATCH/ini" PATH="$BATON_SCRATCH/bin:$PATH:/usr/sbin"
}

# After `isolate`: starts a Redis that ends with the script, and sets $REDIS_URL.
start_redis() {
    local socket=$BATON_SCRATCH/redis.sock
    redis-server --port 0 --unixsocket "$socket" --save '' --dir "$BATON_SCRATCH" >/dev/null &
    # shellcheck disable=SC2064
    trap "kill $!; rm -rf '$BATON_SCRATCH' '$BATON_SHM'" EXIT
    until [ -S "$socket" ]; do kill -0 $! && sleep 0.02; done
    export REDIS_URL=unix://$socket
}

# Debian has no ThinkPHP, so it comes from Packagist.
install_thinkphp() {
    [ -n "${THINKPHP_AUTOLOAD:-}" ] || [ -d vendor/topthink/framework ] ||
        COMPOSER_ALLOW_SUPERUSER=1 composer install --quiet --no-interaction --no-plugins --no-scripts
}

need_for_tests() {
    need php-cli php-dev php-fpm php-sqlite3 php-mysql php-pgsql php-redis php-mbstring php-xml phpunit \
        php-symfony-polyfill-mbstring php-malkusch-lock php-symfony-lock php-illuminate-cache php-illuminate-redis \
        php-laravel-framework php-predis php-symfony-framework-bundle php-symfony-yaml composer git \
        apache2-bin libapache2-mod-php redis-server nutcracker faketime mariadb-server galera-4 postgresql pgbouncer \
        memcached php-memcached openssl strace iproute2 util-linux
}
