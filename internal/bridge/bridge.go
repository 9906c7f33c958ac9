// Package bridge lets packages txlock and lease lend the adapters a few functions
// that are not part of their API. Those have the public packages' types in their
// signatures, which this package cannot name, so package adapter gives them their
// types back.
package bridge

// Core is set by package txlock.
var Core any

// Leases is set by package lease.
var Leases any
