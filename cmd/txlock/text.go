package main

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// credentials matches the forms of a database address that hold a password.
var credentials = regexp.MustCompile(`(?is)://[^/]*:.*@|:.*@(tcp[46]?|unix)?[(/]|password\s*=`)

// quote returns an argument for an error message, unless it is a misplaced
// database address.
func quote(arg string) string {
	if credentials.MatchString(arg) {
		return "(an argument with a password)"
	}
	return strconv.Quote(arg)
}

// printable escapes what a terminal would obey or hide: control characters,
// direction marks and bytes that are not UTF-8.
func printable(s string) string {
	var b strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		char := s[:size]
		if r == utf8.RuneError || !strconv.IsPrint(r) {
			char = strings.Trim(strconv.Quote(char), `"`)
		}
		b.WriteString(char)
		s = s[size:]
	}
	return b.String()
}

// printableJSON escapes those characters that encoding/json lets through. The
// decoded values stay the same.
func printableJSON(encoded string) string {
	var b strings.Builder
	for _, r := range encoded {
		if r == '\n' || strconv.IsPrint(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}
