dnl For phpize. Cargo does the compiling: see Makefile.frag.

PHP_ARG_ENABLE([baton],
  [whether to enable Baton],
  [AS_HELP_STRING([--enable-baton], [Enable Baton's locks])],
  [yes])

if test "$PHP_BATON" != no; then
  AS_CASE([$host_os], [linux*], [], [AC_MSG_ERROR([Baton runs on Linux only])])

  AS_CASE([`$PHP_CONFIG --version`], [8.[[1-5]].*], [], [AC_MSG_ERROR([Baton needs PHP 8.1 to 8.5])])
  test -x "$PHP_EXECUTABLE" || AC_MSG_ERROR([the build needs PHP's command line, $PHP_EXECUTABLE])

  AC_ARG_VAR([CARGO], [Rust's build tool])
  AC_ARG_VAR([CARGO_TARGET_DIR], [where Cargo builds])
  AC_PATH_PROG([CARGO], [cargo], [], [$PATH:${CARGO_HOME:-$HOME/.cargo}/bin])
  test -n "$CARGO" || AC_MSG_ERROR([Rust is missing: see https://rustup.rs])

  baton_rust_needed=`$SED -n 's/^rust-version = "\(.*\)"/\1/p' "$abs_srcdir/Cargo.toml"`
  baton_rust_found=`"$CARGO" --version | cut -d' ' -f2`
  test -n "$baton_rust_found" || AC_MSG_ERROR([$CARGO does not run])
  AS_VERSION_COMPARE([$baton_rust_found], [$baton_rust_needed],
    [AC_MSG_ERROR([Baton needs Rust $baton_rust_needed or later, not $baton_rust_found: see https://rustup.rs])])

  dnl Cargo's build scripts run in other directories.
  BATON_PHP_CONFIG=`command -v "$PHP_CONFIG"`
  AS_CASE([$BATON_PHP_CONFIG], [/*], [], [BATON_PHP_CONFIG=$abs_builddir/$BATON_PHP_CONFIG])
  BATON_TARGET=${CARGO_TARGET_DIR:-$abs_builddir/target}
  dnl /usr/bin is the package manager's.
  AS_CASE([$prefix], [/usr], [BATON_BINDIR=/usr/local/bin], [BATON_BINDIR=$prefix/bin])

  PHP_SUBST([CARGO])
  PHP_SUBST([BATON_PHP_CONFIG])
  PHP_SUBST([BATON_TARGET])
  PHP_SUBST([BATON_BINDIR])
  PHP_ADD_MAKEFILE_FRAGMENT([$abs_srcdir/Makefile.frag], [$abs_srcdir], [.])
fi
