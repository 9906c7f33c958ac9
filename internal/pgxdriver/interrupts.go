package pgxdriver

// Interrupts implements [driver.Interrupter].
func (*Pool) Interrupts() bool { return true }
