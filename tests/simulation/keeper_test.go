package simulation_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/lease"
)

const ttl = 30 * time.Second

var leaseKey = txlock.Name("lease")

// withLeases runs test in virtual time, on a store with an empty table.
func withLeases(t *testing.T, test func(t *testing.T, p *leasePool, store *lease.Store)) {
	synctest.Test(t, func(t *testing.T) {
		p, store := newLeasePool(new(leaseRow))
		test(t, p, store)
		time.Sleep(time.Minute) // for clean-up in the background, after which no goroutine may be left
	})
}

// workFor runs Do with a function that calls first, and then lasts until length
// has passed or its context ends. It returns when that was.
func workFor(t *testing.T, p *leasePool, store *lease.Store, length time.Duration, first func()) (ended time.Duration, err error) {
	err = store.Do(t.Context(), leaseKey, func(ctx context.Context, _ *lease.Lease) error {
		go first()
		select {
		case <-time.After(length):
		case <-ctx.Done():
			if cause := context.Cause(ctx); !errors.Is(cause, txlock.ErrLockLost) {
				t.Errorf("fn's context ended with %v, want ErrLockLost", cause)
			}
		}
		ended = time.Since(p.start)
		return nil
	})
	return ended, err
}

func seconds(counts ...int) (times []time.Duration) {
	for _, n := range counts {
		times = append(times, time.Duration(n)*time.Second)
	}
	return times
}

func TestKeeperRenewsAtEachThirdOfTheTTL(t *testing.T) {
	withLeases(t, func(t *testing.T, p *leasePool, store *lease.Store) {
		if _, err := workFor(t, p, store, 45*time.Second, func() {}); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Hour)
		if got, want := p.arrived("extend"), seconds(10, 20, 30, 40); !slices.Equal(got, want) {
			t.Errorf("renewed at %v, want %v", got, want)
		}
		if got, want := p.arrived("release"), seconds(45); !slices.Equal(got, want) {
			t.Errorf("released at %v, want %v", got, want)
		}
	})
}

func TestKeeperOutlastsAShortOutage(t *testing.T) {
	for name, fault := range map[string]func(string) (time.Duration, error){"silent": silent, "reset": reset} {
		t.Run(name, func(t *testing.T) {
			withLeases(t, func(t *testing.T, p *leasePool, store *lease.Store) {
				_, err := workFor(t, p, store, 40*time.Second, func() {
					p.locked(func() { p.before = fault })
					time.Sleep(24 * time.Second)
					p.locked(func() { p.before = instant })
				})
				if got, want := p.arrived("extend"), seconds(25, 35); err != nil || !slices.Equal(got, want) {
					t.Errorf("got %v with renewals at %v, want nil and %v", err, got, want)
				}
			})
		})
	}
}

func TestKeeperStopsFnBeforeTheLeaseCanExpire(t *testing.T) {
	for name, cutOff := range map[string]func(*leasePool){
		"silent":       func(p *leasePool) { p.before = silent },
		"reset":        func(p *leasePool) { p.before = reset },
		"answers lost": func(p *leasePool) { p.after = silent },
	} {
		t.Run(name, func(t *testing.T) {
			withLeases(t, func(t *testing.T, p *leasePool, store *lease.Store) {
				ended, err := workFor(t, p, store, time.Hour, func() {
					time.Sleep(11 * time.Second)
					p.locked(func() { cutOff(p) })
				})
				if want := 10*time.Second + ttl*9/10; ended != want || !errors.Is(err, txlock.ErrLockLost) {
					t.Errorf("fn ended at %v with %v, want %v and ErrLockLost", ended, err, want)
				}
			})
		})
	}
}

func TestKeeperCountsFromTheRequestAndNotFromTheAnswer(t *testing.T) {
	withLeases(t, func(t *testing.T, p *leasePool, store *lease.Store) {
		ended, _ := workFor(t, p, store, time.Hour, func() {
			p.locked(func() { p.after = func(string) (time.Duration, error) { return 4 * time.Second, nil } })
			time.Sleep(11 * time.Second)
			p.locked(func() { p.before = silent })
		})
		if want := 10*time.Second + ttl*9/10; ended != want {
			t.Errorf("fn ended at %v, want %v", ended, want)
		}
	})
}

func TestKeeperNoticesAtTheNextRenewalThatTheLeaseIsGone(t *testing.T) {
	withLeases(t, func(t *testing.T, p *leasePool, store *lease.Store) {
		ended, err := workFor(t, p, store, time.Hour, func() { p.locked(func() { p.row.digest = "somebody else's" }) })
		if ended != ttl/3 || !errors.Is(err, txlock.ErrLockLost) {
			t.Errorf("fn ended at %v with %v, want %v and ErrLockLost", ended, err, ttl/3)
		}
		if p.row.digest == "" {
			t.Error("it released the other holder's lease")
		}
	})
}

func TestGuardThatOutlastsTheTTLIsNoLoss(t *testing.T) {
	withLeases(t, func(t *testing.T, p *leasePool, store *lease.Store) {
		ended, err := workFor(t, p, store, 5*ttl, func() { p.guardFor(3*ttl + time.Second) })
		if ended != 5*ttl || err != nil {
			t.Errorf("fn ended at %v with %v, want %v and nil", ended, err, 5*ttl)
		}
	})
}

func TestOutageDuringAGuardIsALoss(t *testing.T) {
	withLeases(t, func(t *testing.T, p *leasePool, store *lease.Store) {
		ended, err := workFor(t, p, store, time.Hour, func() {
			go p.guardFor(3 * ttl)
			time.Sleep(41 * time.Second)
			p.locked(func() { p.before, p.after = silent, silent })
		})
		if want := 40*time.Second + ttl*9/10; ended != want || !errors.Is(err, txlock.ErrLockLost) {
			t.Errorf("fn ended at %v with %v, want %v and ErrLockLost", ended, err, want)
		}
	})
}

func TestGrantThatArrivesAfterItsTTLDoesNotRunFn(t *testing.T) {
	withLeases(t, func(t *testing.T, p *leasePool, store *lease.Store) {
		p.after = only("take", func(string) (time.Duration, error) { return ttl, nil })
		err := store.Do(t.Context(), leaseKey, func(context.Context, *lease.Lease) error {
			t.Error("fn ran")
			return nil
		})
		if !errors.Is(err, txlock.ErrLockLost) {
			t.Errorf("got %v, want ErrLockLost", err)
		}
	})
}
