// Package sqlite stands for an application's own storage package.
package sqlite

// Error has the name, the field and the method of the SQLite drivers' errors.
type Error struct{ ExtendedCode int }

func (Error) Error() string { return "the application's own error" }

// Code returns the application's own code.
func (e Error) Code() int { return e.ExtendedCode }
