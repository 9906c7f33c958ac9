package gorm

import "context"

type (
	DB               struct{ Error error }
	Interface[T any] interface {
		First(context.Context) (T, error)
	}
)

func G[T any](*DB, ...any) Interface[T] { return nil }
func (*DB) Clauses(...any) *DB
func (*DB) Find(any) *DB
func (*DB) Scopes(...func(*DB) *DB) *DB
func (*DB) Set(string, any) *DB
func (*DB) Where(any) *DB
func (*DB) WithContext(context.Context) *DB
