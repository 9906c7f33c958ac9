// Package pgxlock is txlock for native pgx. Keys, options and errors are those of
// package [txlock].
//
// Lock a key until the transaction ends:
//
//	err := pgxlock.XactLock(ctx, tx, txlock.Namespace("account").ID(id))
//
// A [Locker] runs functions in transactions of its own, and [Queue] puts a lock
// in front of a batch, so that lock, work and commit take one round trip.
//
// Every query exec mode works. Behind PgBouncer, choose one that suits it, as for
// any other statement.
package pgxlock
