package clause

type Locking struct{ Strength string }
