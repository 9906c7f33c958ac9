package main

import (
	"testing"
	"time"
)

func TestDurationsAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "1h30m": 90 * time.Minute, " 30S\r": 30 * time.Second,
		"00:00:30": 30 * time.Second, "100:08:09.5": 100*time.Hour + 8*time.Minute + 9500*time.Millisecond,
	} {
		got := time.Duration(-1)
		if err := duration(&got, 0, 200*time.Hour)(text); err != nil || got != want {
			t.Errorf("%q gave %v and %v, want %v", text, got, err, want)
		}
	}
}

func TestFlocksTimeoutIsInSeconds(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "30": 30 * time.Second, ".007": 7 * time.Millisecond, "1.5\r": 1500 * time.Millisecond, "2m": 2 * time.Minute,
	} {
		got := time.Duration(-1)
		if err := orSeconds(duration(&got, 0, time.Hour))(text); err != nil || got != want {
			t.Errorf("%q gave %v and %v, want %v", text, got, err, want)
		}
	}
}
