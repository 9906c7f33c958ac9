#!/usr/bin/env bash
# Gives the modules that users install one version, in one commit.
#
#   tools/tag.sh VERSION MODULE_DIR...
#
# Users' builds ignore replace lines, so each module must first require the
# root module at that version.
set -euo pipefail
version=${1:-}
shift
if [[ ! $version =~ ^v[01]\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?$ ]]; then
	echo "the version must look like v1.2.3, not \"$version\"" >&2
	exit 2
fi
if [[ $(git status --porcelain) ]]; then
	echo "commit or remove your changes first" >&2
	exit 1
fi
tags=()
for dir in "$@"; do
	tag=$dir/$version
	tags+=("${tag#./}")
done
if [[ $(git tag --list "${tags[@]}") ]]; then
	echo "$version is already tagged" >&2
	exit 1
fi

root=$(go list -m)
git grep -l -F "$root v" -- '*/go.mod' | xargs -n 1 go mod edit -require="$root@$version"
git commit --quiet --all --message="Release $version"
for tag in "${tags[@]}"; do git tag "$tag"; done
echo "to publish: git push --atomic origin HEAD ${tags[*]}"
