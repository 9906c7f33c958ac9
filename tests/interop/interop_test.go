package interop_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/interop"
)

// The numbers are those that with_advisory_lock 7.5, django-pglock 1.8 and
// DistributedLock 2.8 gave for these names.
func TestKeysAreThoseOfTheOtherLibraries(t *testing.T) {
	for name, want := range map[string][3]string{
		"nightly-report": {"69980848,0", "-8663603374018903193", "7635146791061737145"},
		"café":           {"414007989,0", "-8503059731156496507", "-8317739947985132300"},
		"user:42":        {"1684999558,0", "7097081343339937770", "-338743513,1293500415"},
	} {
		got := [3]string{interop.Rails(name).String(), interop.DjangoPglock(name).String(), interop.DistributedLock(name).String()}
		assert.Equal(t, want, got, name)
	}
}

func TestDistributedLockHashesOnlyAsALastResort(t *testing.T) {
	for name, want := range map[string]string{
		"00000000000000ff":  "255",
		"FFFFFFFFFFFFFFFE":  "-2",
		"0000000a,ffffffff": "10,-1",
		"a":                 "-1023410177,-1",         // 1100001, 0, and 56 ones
		"123456789":         "1657379654,-1382303630", // nine characters, and 0
		// The rest are the start of their SHA-1.
		"1234567890":         "-768901973204815103",
		"00000000000000fg":   "-7788169756403101000",
		"0000000a;ffffffff":  "1107305537199745403",
		"00000000000000ff\n": "1591707063987087057",
	} {
		assert.Equal(t, want, interop.DistributedLock(name).String(), "%q", name)
	}
}

func TestEmptyNameIsInvalid(t *testing.T) {
	for _, key := range []func(string) txlock.Key{interop.Rails, interop.DjangoPglock, interop.DistributedLock} {
		assert.False(t, key("").Valid())
		assert.True(t, key(" ").Valid())
	}
}

func ExampleRails() {
	// The lock of with_advisory_lock("nightly-report") { … }
	fmt.Println(interop.Rails("nightly-report"))
	// Output: 69980848,0
}
