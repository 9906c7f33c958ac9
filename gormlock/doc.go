// Package gormlock is txlock for GORM.
package gormlock
