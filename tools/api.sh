#!/usr/bin/env bash
# Compares the public packages of some modules with their snapshots in api/.
#
#   tools/api.sh check|record APIDIFF MODULE_DIR...
#
# Both commands fail on an incompatible change. Given an addition, check fails
# and record brings the snapshot up to date.
set -euo pipefail
shopt -s nullglob
command=$1 apidiff=$2
shift 2
api=$PWD/api
broken= added=()
declare -A dirs packages

for dir in "$@"; do
	list=$(go -C "$dir" list -f '{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}' ./...)
	for package in $list; do
		[[ $package/ == */internal/* ]] && continue
		# txlock.export is the root package, and txlock.lease.export is lease.
		name=${package#*/*/}
		snapshot=$api/${name//\//.}.export
		dirs[$snapshot]=$dir packages[$snapshot]=$package
		echo "apidiff $package"
		if [[ ! -e $snapshot ]]; then
			added+=("$snapshot")
			continue
		fi
		changes=$(cd "$dir" && "$apidiff" "$snapshot" "$package")
		[[ $changes ]] || continue
		echo "$changes"
		[[ $changes == *"Incompatible changes:"* ]] && broken=yes
		added+=("$snapshot")
	done
done
for snapshot in "$api"/*.export; do
	if [[ ! ${packages[$snapshot]:-} ]]; then
		echo "the package of ${snapshot##*/} is gone"
		broken=yes
	fi
done

if [[ $broken ]]; then
	echo "the released API may only grow, so undo the incompatible changes above" >&2
	exit 1
fi
for snapshot in "${added[@]}"; do
	if [[ $command == check ]]; then
		echo "${packages[$snapshot]} has additions that api/ lacks; run make api" >&2
		broken=yes
	else
		(cd "${dirs[$snapshot]}" && GOFLAGS=-trimpath "$apidiff" -w "$snapshot" "${packages[$snapshot]}")
	fi
done
[[ ! $broken ]]
