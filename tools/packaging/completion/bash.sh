# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# Completion for tenantctl and tenantfs. Commands, options and their values are read from the
# programs' help, so they are those of the version that is installed.

_tenantfs_tenants() {
	local path

	for path in /run/tenantfs/*/ "${XDG_RUNTIME_DIR:-/run}"/tenantfs/*/ \
		"${TENANTFS_CONFIG_DIR:-/etc/tenantfs}"/*.conf; do
		[[ -e $path ]] && basename "$path" .conf
	done
}

# Each "key=", "key=choice" and bare word in the left column of the mount helper's help.
_tenantfs_mount_options() {
	"$1" --help 2>/dev/null | awk '
		/^Example/ { exit }
		/^  [a-z]/ {
			split(substr($0, 3), columns, /  +/)
			for (i = split(columns[1], options, /, ?/); i; i--) {
				key = options[i]
				if (!sub(/=.*/, "=", key) && key !~ /^[a-z]/)
					continue
				print key
				if (options[i] ~ /\|/)
					for (j = split(substr(options[i], length(key) + 1), values, "|"); j; j--)
						print key values[j]
			}
		}'
}

# usage: _tenantfs_candidates PROGRAM WORD... PARTIAL
#
# Print what may take the place of PARTIAL. The status is 1 where a file's name may.
_tenantfs_candidates() {
	local program=$1 verb=${2-} word=${*: -1} previous=${*: -2:1} usage

	if [[ $previous == -o ]]; then
		_tenantfs_option_candidates "${program/%tenantctl/tenantfs}" "$word"
	elif [[ $program != *tenantctl ]]; then
		[[ $word == -* ]] && printf '%s\n' -f -n -o -s -v --help --version
	elif (($# == 2)); then
		"$program" --help | sed -n '/^Commands/,/^$/s/^  \([a-z]*\) .*/\1/p'
		[[ $word != -* ]] || printf '%s\n' --help --version
	elif [[ $word == -* ]]; then
		"$program" "$verb" --help 2>/dev/null | sed '/^Example/,$d' |
			grep -oE '(^|[[ |])--?[a-z][a-z-]*' | tr -d '[ |'
		echo --help
	elif [[ $verb == set ]] && (($# > 3)); then
		printf '%s=\n' cpus cpu_weight memory_limit cache_size backlog_size \
			ceph_bytes_per_second ceph_ops_per_second accounting
	else
		usage=$("$program" "$verb" --help 2>/dev/null)
		case ${usage%%$'\n'*} in
		*TENANT*) _tenantfs_tenants || true ;;
		*) return 1 ;;
		esac
	fi
}

# usage: _tenantfs_option_candidates MOUNT_HELPER LIST
_tenantfs_option_candidates() {
	local last=${2##*,} head option

	[[ $last != *=*/* ]] || last=${last##*[=:]}
	head=${2%"$last"}
	case $last in
	tenant=*) _tenantfs_tenants | sed 's/^/tenant=/' ;;
	*/*) compgen -d -S / -- "$last" ;;
	*=*) _tenantfs_mount_options "$1" | grep -v '=$' ;;
	*) _tenantfs_mount_options "$1" | grep -v '=.' ;;
	esac | while IFS= read -r option; do
		echo "$head$option"
	done
}

# The shell breaks words at = and : too, so this splits the line itself, and then leaves out of each
# reply what the shell takes for earlier words.
_tenantfs() {
	local line=${COMP_LINE:0:COMP_POINT} word words candidates candidate kept

	word=${line##*[[:space:]]}
	read -ra words <<<"${line%"$word"}"
	kept=${word%"$2"}
	COMPREPLY=()
	if ! candidates=$(_tenantfs_candidates "${words[@]}" "$word"); then
		compopt -o default 2>/dev/null
		return 0
	fi
	while IFS= read -r candidate; do
		[[ $candidate && $candidate == "$word"* ]] && COMPREPLY+=("${candidate#"$kept"}")
	done < <(sort -u <<<"$candidates")
	if [[ ${words[-1]} == -o || ${COMPREPLY[0]-} == *= ]]; then
		compopt -o nospace 2>/dev/null
	fi
	return 0
}

# zsh's completion runs this file as a program.
if [[ ${BASH_SOURCE[0]} == "$0" ]]; then
	_tenantfs_candidates "$@"
else
	complete -F _tenantfs tenantctl tenantfs
fi
