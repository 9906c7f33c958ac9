// Package txlock adds critical sections to database/sql transactions, on
// PostgreSQL, MySQL, MariaDB and SQLite. A lock excludes every process that uses
// the database, and ends with its transaction.
//
//	err := txlock.WithXactLock(tx, txlock.Name("nightly-report"), func(tx *sql.Tx) error {
//		…
//	})
//
// Where a lock would protect nothing, as on a replica or after the
// transaction's snapshot, the call fails and says why.
//
// # Which call
//
//   - [WithXactLock], [XactLock], [TryXactLock] and [XactLockAll] lock in a
//     transaction that the caller has.
//   - [Locker.Transact] runs a transaction under a lock, at any isolation level,
//     and its waiters hold no connections.
//   - [Locker.Do] runs a job under a lock that no transaction bounds.
//   - [Locker.Session] gives the engine's own session locks.
//   - [Locker.Locks] shows who holds what.
//
// [From] and [SessionOn] take the handles of sqlc, ent, bun and other wrappers.
// On MySQL and MariaDB, open the database with [Open] or [Wrap].
//
// # Other packages
//
// sqlxlock and gormlock have these calls for sqlx and GORM, and row locks.
// pgxlock has them for native pgx, and interop has other libraries' keys.
// httplock puts a mutex on a request, lease has locks with a token and an
// expiry, and txlocktest lets code that locks be tested with go-sqlmock.
//
// The modules ginlock and echolock are httplock for Gin and Echo, otellock reports
// to OpenTelemetry, and cmd/txlockvet finds locks that protect nothing.
package txlock
