package main

import (
	"cmp"
	"errors"
	"io"
	"strings"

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
	var (
		invalid *pflag.InvalidValueError
		missing *pflag.ValueRequiredError
		unknown *pflag.NotExistError
		reason  failure
	)
	problem := "a flag is malformed"
	switch {
	case errors.As(err, &invalid):
		problem = "--" + invalid.GetFlag().Name + " " + quote(invalid.GetValue()) + " is not valid"
		if errors.As(err, &reason) {
			problem += ": " + reason.message
		}
	case errors.As(err, &missing):
		problem = "--" + missing.GetFlag().Name + " needs a value"
	case errors.As(err, &unknown):
		typed := "--" + unknown.GetSpecifiedName()
		if short := unknown.GetSpecifiedShortnames(); short != "" {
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

// flockNames are flock(1)'s names for the flags of run.
var flockNames = map[string]string{
	"nonblock": "no-wait", "nonblocking": "no-wait", "nb": "no-wait", "conflict-exit-code": "busy-exit-code",
}

func acceptFlockNames(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	return pflag.NormalizedName(cmp.Or(flockNames[name], name))
}
