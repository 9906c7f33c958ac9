#!/bin/sh
# Generates the ent client. The generator is built in a module of its own, since
# it needs a newer golang.org/x/tools than it asks for to read this Go's packages.
set -e
tool=$(mktemp -d)
trap 'rm -rf "$tool"' EXIT
go -C "$tool" mod init generator
go -C "$tool" get entgo.io/ent/cmd/ent@v0.14.6 golang.org/x/tools@v0.54.0
go -C "$tool" build -mod=mod -o ent entgo.io/ent/cmd/ent
"$tool/ent" generate --feature sql/execquery ./ent/schema
