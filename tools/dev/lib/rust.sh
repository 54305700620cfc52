# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# A cargo for the programs that come from crates. Needs common.sh.

oldest_rust=1.85

rust_is_recent() {
	local version

	version=$(rustc --version 2>/dev/null | cut -d' ' -f2)
	command -v cargo >/dev/null && dpkg --compare-versions "${version:-0}" ge "$oldest_rust"
}

# Debian 12's own Rust is too old, but it carries a later one for building its browsers.
install_rust() {
	local package=cargo

	as_root apt-get update -qq
	! apt-cache show cargo-web >/dev/null 2>&1 || package=cargo-web
	say "installing $package"
	as_root env DEBIAN_FRONTEND=noninteractive \
		apt-get install -y -qq --no-install-recommends "$package" ca-certificates >/dev/null
	PATH=/usr/bin:$PATH
}

# Put the user's cargo on PATH if it is recent enough, and Debian's otherwise.
provide_rust() {
	PATH=$PATH:$HOME/.cargo/bin
	rust_is_recent || install_rust
}
