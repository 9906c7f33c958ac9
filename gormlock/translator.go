package gormlock

import "gorm.io/gorm"

// onNextError has translate replace the next error that is added to db.
func onNextError(db *gorm.DB, translate func(error) error) {
	t := &translator{Dialector: db.Dialector, db: db, original: db.Config, config: *db.Config, translate: translate}
	t.config.Dialector, t.config.TranslateError = t, true
	db.Config = &t.config
}

// translator stands in for a handle's dialector until the handle's next error.
// After a Scan that succeeds there is none, so it keeps the dialector's abilities.
type translator struct {
	gorm.Dialector

	db        *gorm.DB
	original  *gorm.Config
	config    gorm.Config
	translate func(error) error
}

func (t *translator) Translate(err error) error {
	t.db.Config = t.original
	if own, ok := t.Dialector.(gorm.ErrorTranslator); ok && t.original.TranslateError {
		err = own.Translate(err)
	}
	return t.translate(err)
}

func (t *translator) SavePoint(tx *gorm.DB, name string) error {
	if own, ok := t.Dialector.(gorm.SavePointerDialectorInterface); ok {
		return own.SavePoint(tx, name)
	}
	return gorm.ErrUnsupportedDriver
}

func (t *translator) RollbackTo(tx *gorm.DB, name string) error {
	if own, ok := t.Dialector.(gorm.SavePointerDialectorInterface); ok {
		return own.RollbackTo(tx, name)
	}
	return gorm.ErrUnsupportedDriver
}
