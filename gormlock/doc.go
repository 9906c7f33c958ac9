// Package gormlock is txlock for GORM: locks on keys ([XactLock], [Locker]),
// locks on rows ([ForUpdate]) and a worker's step ([Claim]).
//
// On MySQL and MariaDB, locks on keys need a database from txlock.Open, given
// to GORM as mysql.New(mysql.Config{Conn: db}).
//
// # Row locks
//
// Count locks the rows that it counts. A query with Joins locks the model's
// table, unless [Of] says otherwise. Preloaded rows are locked only if Preload
// is given the lock. To add conditions there, pass a function that calls
// Scopes(lock) and Where: GORM ignores a string that follows the lock.
//
// These give an error where a plain clause.Locking locks less than it seems to:
//
//   - no transaction, as under db.Connection or in a hook with SkipDefaultTransaction
//   - Raw, Exec, Create, Save, Update and Delete, and the write of FirstOrCreate
//   - Distinct and Group on PostgreSQL
//   - a subquery as the table on MySQL and MariaDB
//   - two different locks on one query
//
// The library cannot see these:
//
//   - A locking subquery is only rendered. Nothing checks for a transaction,
//     and on SQLite it takes no lock.
//   - gorm.G[T](tx.Scopes(lock)) discards the scope. Write gorm.G[T](tx, lock).
//   - Preload ignores the lock for a relation that is also in Joins. Use [Of].
//   - Raw and Exec on a chain that has already run its locking query.
//   - An error that arrives while the caller reads from Row or Rows. Pass it to
//     txlock.Classify.
//
// # Plugin
//
// The optional [Plugin] holds default options. [Plugin.Strict] also finds the
// plain clause.Locking and "gorm:query_option" that lock nothing:
//
//	err := db.Use(gormlock.NewPlugin(txlock.Timeout(5 * time.Second)).Strict())
package gormlock
