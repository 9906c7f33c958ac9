// Package stacks has the inputs and the output of the code generators that its
// tests run on.
package stacks

//go:generate go run github.com/sqlc-dev/sqlc/cmd/sqlc@v1.27.0 generate --file sqlc/sqlc.yaml
//go:generate ./generate-ent.sh
