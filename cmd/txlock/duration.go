package main

import (
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	clock      = regexp.MustCompile(`^(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$`)
	days       = regexp.MustCompile(`^([\d.]+) ?d(?:ays?)?(\d.*)?$`)
	bareNumber = regexp.MustCompile(`^\s*([\d.]+)\s*$`)
)

// duration returns the parser of a flag that takes Go's durations and hh:mm:ss.
func duration(d *time.Duration, least, most time.Duration) func(string) error {
	return func(s string) (err error) {
		s = strings.ToLower(strings.TrimSpace(s))
		*d, err = time.ParseDuration(clock.ReplaceAllString(s, "${1}h${2}m${3}s"))
		switch {
		case err != nil:
			return failf(exitUsage, "%s", durationAdvice(s))
		case *d < least || *d > most:
			return failf(exitUsage, "it must lie between %v and %v", least, most)
		}
		return nil
	}
}

func durationAdvice(s string) string {
	if match := days.FindStringSubmatch(s); match != nil {
		n, nErr := strconv.ParseFloat(match[1], 64)
		rest, restErr := time.ParseDuration("0s" + match[2])
		if nErr == nil && restErr == nil {
			return "the largest unit is the hour, so write " + strconv.FormatFloat(24*n+rest.Hours(), 'f', -1, 64) + "h"
		}
	}
	return "write a duration with its units, such as 30s, 1h30m or 24h, or as hh:mm:ss"
}

// orSeconds makes a duration's parser read a bare number as flock(1) does.
func orSeconds(parse func(string) error) func(string) error {
	return func(s string) error { return parse(bareNumber.ReplaceAllString(s, "${1}s")) }
}
