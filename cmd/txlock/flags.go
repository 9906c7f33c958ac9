package main

import (
	"cmp"
	"errors"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

func newFlags(subcommand string) *pflag.FlagSet {
	flags := pflag.NewFlagSet(subcommand, pflag.ContinueOnError)
	flags.SortFlags = false
	flags.SetOutput(io.Discard)
	return flags
}

// parseFlags prints help and returns [pflag.ErrHelp] if asked to. It words the
// errors itself, as pflag's repeat arguments, which may hold a password.
func parseFlags(flags *pflag.FlagSet, args []string, help string) error {
	err := flags.Parse(args)
	if err == nil {
		return nil
	}
	if errors.Is(err, pflag.ErrHelp) {
		usages := strings.ReplaceAll(flags.FlagUsagesWrapped(80), "[=true|false]", "             ")
		return cmp.Or(output(help+"\n"+keyHelp+"\nFlags:\n"+usages), err)
	}
	problem := "a flag is malformed"
	if e, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		problem = "--" + e.GetFlag().Name + " " + quote(e.GetValue()) + " is not valid"
		if f, ok := errors.AsType[failure](err); ok {
			problem += ": " + f.message
		}
	} else if e, ok := errors.AsType[*pflag.ValueRequiredError](err); ok {
		problem = "--" + e.GetFlag().Name + " needs a value"
	} else if e, ok := errors.AsType[*pflag.NotExistError](err); ok {
		typed := "--" + e.GetSpecifiedName()
		if short := e.GetSpecifiedShortnames(); short != "" {
			typed = "-" + short
		}
		if numeric.MatchString(typed) {
			return ambiguous(typed)
		}
		typed, _, _ = strings.Cut(typed, "=")
		problem = "unknown flag " + quote(typed)
		if flags.Lookup(typed[1:]) != nil {
			problem += "; write -" + typed
		}
	}
	return failf(exitUsage, "%s (see txlock %s --help)", problem, flags.Name())
}

var clock = regexp.MustCompile(`^(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$`)

// durationFlag declares a flag that takes Go's durations and hh:mm:ss.
func durationFlag(flags *pflag.FlagSet, d *time.Duration, name string, least, most time.Duration, usage string) {
	flags.Func(name, usage, func(s string) (err error) {
		*d, err = time.ParseDuration(clock.ReplaceAllString(strings.ToLower(strings.TrimSpace(s)), "${1}h${2}m${3}s"))
		switch {
		case err != nil:
			return failf(exitUsage, "write a duration with its units, such as 30s or 1h30m, or as hh:mm:ss")
		case *d < least || *d > most:
			return failf(exitUsage, "it must lie between %v and %v", least, most)
		}
		return nil
	})
}
